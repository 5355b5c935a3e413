"""The scripts that a workspace can use: its own, then the server's."""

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

    def post(self, scripts: list[Script]) -> None:
        by_name = {script.name: script for script in scripts}
        if len(self.posted) + len(by_name.keys() - self.posted.keys()) > MAX_POSTED_SCRIPTS:
            raise UsageError(f"a workspace holds at most {MAX_POSTED_SCRIPTS} scripts. Reset it.")
        self.posted |= by_name

    def with_identity(self, identity: int) -> Script | None:
        posted = (script for script in self.posted.values() if script.identity == identity)
        return next(posted, None) or self._folder.by_identity.get(identity)

    def match(self, request: Request) -> Script | None:
        subject = Subject(request)
        return subject.best(self.posted.values()) or subject.best(self._folder.current())

    def miss(self, request: Request) -> ScriptMiss:
        message = Subject(request).miss([*self.posted.values(), *self._folder.current()])
        broken = "".join(f" Not loaded: {problem}" for problem in self._folder.problems.values())
        return ScriptMiss(message + broken)
