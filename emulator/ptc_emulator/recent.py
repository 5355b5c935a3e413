"""The one way in which the server's memory of things is bounded."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V], Generic[K, V]):
    """A mapping that forgets its least recently kept entry past a limit."""

    def __init__(self, limit: int, on_forget: Callable[[K, V], None] | None = None) -> None:
        super().__init__()
        self._limit = limit
        self._on_forget = on_forget

    def keep(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if len(self) > self._limit:
            oldest = self.popitem(last=False)
            if self._on_forget:
                self._on_forget(*oldest)
