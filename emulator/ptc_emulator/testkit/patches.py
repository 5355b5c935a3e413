"""Temporary changes to other libraries' functions and objects."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any


class Patches(ExitStack):
    """Closing it undoes them, newest first."""

    def replace(self, owner: object, name: str, value: object) -> None:
        """Set an attribute. If someone else replaces it meanwhile, theirs is left in place."""
        had_one, earlier = name in vars(owner), vars(owner).get(name)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return
            if had_one:
                setattr(owner, name, earlier)
            else:
                delattr(owner, name)

        setattr(owner, name, value)
        self.callback(restore)

    def around(self, owner: object, name: str, advice: Callable[..., Any]) -> None:
        """Call `advice` in place of a function, with that function as its first argument."""
        original = getattr(owner, name)
        pending = [advice]  # Emptied on closing, for whoever has kept hold of the wrapper.

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            for active in pending:
                return active(original, *args, **kwargs)
            return original(*args, **kwargs)

        self.replace(owner, name, wrapper)
        self.callback(pending.clear)
