"""What can go wrong. Code that misbehaves is not among them: it gives an ordinary result."""

from typing import Literal

FileProblemKind = Literal["not_found", "is_directory", "too_large", "other"]


class SandboxUnavailable(Exception):
    """No sandbox can be had or started."""

    def __init__(self, reason: str, remedy: str = "") -> None:
        super().__init__(reason)
        self.remedy = remedy
        """What to do about it, as sentences, where that is known."""


class SandboxLost(Exception):
    """The sandbox died, or was released, under an operation."""


class NotInstalled(Exception):
    """Code needs something that the real container has, and it can't be had here."""


class PoolFull(Exception):
    """As many sandboxes are leased as the pool allows."""


class FileProblem(Exception):
    """A file can't be read or written. The sandbox itself is fine."""

    def __init__(self, kind: FileProblemKind, reason: str) -> None:
        super().__init__(reason)
        self.kind: FileProblemKind = kind
