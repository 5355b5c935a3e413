"""The one way in which the server's memory of things is bounded."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ADDITIONS_BETWEEN_COUNTS = 64


class LruMap(OrderedDict[K, V], Generic[K, V]):
    """A mapping that forgets its least recently kept entry past a limit, which may be shared."""

    def __init__(
        self, limit: "int | Quota", on_forget: Callable[[K, V], None] | None = None
    ) -> None:
        super().__init__()
        self._limit = limit
        self._on_forget = on_forget

    def keep(self, key: K, value: V) -> None:
        self[key] = value
        self.move_to_end(key)
        if isinstance(self._limit, Quota):
            self._limit.added_to(self)
        elif len(self) > self._limit:
            self.forget_oldest()

    def forget_oldest(self) -> None:
        oldest = self.popitem(last=False)
        if self._on_forget:
            self._on_forget(*oldest)


class Quota:
    """About so many entries in all. The largest mapping pays, so none can starve the rest.

    A mapping counts for as long as it has entries, so its owner must clear it in the end.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._members: dict[int, LruMap[Any, Any]] = {}
        self._additions = 0

    def added_to(self, member: LruMap[Any, Any]) -> None:
        self._members[id(member)] = member
        self._additions += 1
        if self._additions % _ADDITIONS_BETWEEN_COUNTS:
            return
        self._members = {key: each for key, each in self._members.items() if each}
        for _ in range(sum(map(len, self._members.values())) - self.limit):
            max(self._members.values(), key=len).forget_oldest()
