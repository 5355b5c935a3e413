"""Workspaces by API key. A key may be someone's real one, so only a keyed digest is kept."""

import secrets
from collections import OrderedDict
from hashlib import blake2b

from ptc_emulator.journal.records import Problem
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.workspace import SharedParts, Workspace

MAX_WORKSPACES = 1024
_MAX_REMEMBERED = 65_536


class Workspaces:
    def __init__(self, shared: SharedParts) -> None:
        self._shared = shared
        self._secret = secrets.token_bytes(16)
        self.by_label: OrderedDict[str, Workspace] = OrderedDict()
        self._evicted = LruMap[str, None](_MAX_REMEMBERED)
        self._evicted_problems: list[Problem] = []
        self._forgotten_requests = 0

    def get(self, key: str) -> Workspace:
        label = self._label(key)
        if label in self._evicted:
            del self._evicted[label]
            raise UsageError(
                f"this key's workspace was forgotten, because more than {MAX_WORKSPACES} were in "
                "use. It starts again empty. Reset workspaces that you have finished with."
            )
        if label not in self.by_label:
            self._make_room()
            self.by_label[label] = Workspace(label, self._shared)
        self.by_label.move_to_end(label)
        return self.by_label[label]

    def reset(self, key: str) -> None:
        label = self._label(key)
        self._evicted.pop(label, None)
        if workspace := self.by_label.pop(label, None):
            self._retire(workspace)

    def problems(self) -> list[Problem]:
        current = [problem for each in self.by_label.values() for problem in each.problems()]
        return self._evicted_problems + current

    def requests(self) -> int:
        current = sum(each.verifier.requests for each in self.by_label.values())
        return self._forgotten_requests + current

    def close(self) -> None:
        while self.by_label:
            self.by_label.popitem()[1].close()

    def _label(self, key: str) -> str:
        material = b"" if self._shared.settings.single_workspace else key.encode()
        return blake2b(material, key=self._secret, digest_size=6).hexdigest()

    def _make_room(self) -> None:
        if len(self.by_label) < MAX_WORKSPACES:
            return
        oldest = next((each for each in self.by_label.values() if not each.is_busy), None)
        if oldest is None:
            raise UsageError(f"all {MAX_WORKSPACES} workspaces are busy.", 529)
        self._evicted_problems += oldest.problems()[: MAX_WORKSPACES - len(self._evicted_problems)]
        self._evicted.keep(oldest.label, None)
        oldest.journal.limit_hit(f"only {MAX_WORKSPACES} workspaces are kept")
        self._retire(self.by_label.pop(oldest.label))

    def _retire(self, workspace: Workspace) -> None:
        for hook in self._shared.before_close:
            hook(workspace)
        self._forgotten_requests += workspace.verifier.requests
        workspace.close()
