"""The scripts that a workspace can use: its own, then the server's."""

from itertools import chain

from ptc_emulator.conversation.request import Request
from ptc_emulator.scripts.folder import ScriptFolder
from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.matching import ScriptMiss, Subject
from ptc_emulator.wire.errors import UsageError

MAX_POSTED_SCRIPTS = 10_000


class Library:
    def __init__(self, folder: ScriptFolder) -> None:
        self._folder = folder
        self.posted: dict[str, Script] = {}
        self._optional: dict[str, Script] = {}  # Posted, but ranked and judged as the server's.

    def post(self, scripts: list[Script], *, optional: bool = False) -> None:
        kept = self._optional if optional else self.posted
        by_name = {script.name: script for script in scripts}
        if (
            len(self.posted) + len(self._optional) + len(by_name.keys() - kept.keys())
            > MAX_POSTED_SCRIPTS
        ):
            raise UsageError(f"a workspace holds at most {MAX_POSTED_SCRIPTS} scripts. Reset it.")
        kept |= by_name

    def with_identity(self, identity: int) -> Script | None:
        posted = chain(self.posted.values(), self._optional.values())
        found = (script for script in posted if script.identity == identity)
        return next(found, None) or self._folder.by_identity.get(identity)

    def match(self, request: Request) -> Script | None:
        subject = Subject(request)
        return (
            subject.best(self.posted.values())
            or subject.best(self._optional.values())
            or subject.best(self._folder.current())
        )

    def miss(self, request: Request) -> ScriptMiss:
        scripts = [*self.posted.values(), *self._optional.values(), *self._folder.current()]
        message = Subject(request).miss(scripts)
        broken = "".join(f" Not loaded: {problem}" for problem in self._folder.problems.values())
        return ScriptMiss(message + broken)
