"""Workspaces by API key. A key may be someone's real one, so only a keyed digest is kept."""

import secrets
from collections import OrderedDict
from hashlib import blake2b

from ptc_emulator.lru import LruMap
from ptc_emulator.verdict.findings import Findings
from ptc_emulator.wire.blocks import Json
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
        self._retired = Findings()  # What workspaces that were reset or evicted came to.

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

    def reset(self, key: str, *, is_final: bool = False) -> None:
        """Forget a workspace. One that an audit watches keeps its record, until `is_final`."""
        label = self._label(key)
        self._evicted.pop(label, None)
        workspace = self.by_label.get(label)
        if workspace and workspace.decisions.plan and not is_final:
            self.by_label[label] = Workspace(label, self._shared, audited=workspace)
            workspace.close(keep_journal=True)
        elif workspace:
            self._retire(workspace)

    def findings(self) -> Findings:
        """Those of every workspace, past and present."""
        findings = Findings()
        findings.add(self._retired)
        for workspace in self.by_label.values():
            findings.add(workspace.findings())
        return findings

    def accept(self, drifts: list[Json]) -> None:
        self._retired.accept(drifts)
        for workspace in self.by_label.values():
            workspace.verifier.found.accept(drifts)

    def count_stray_keys(self, since: float) -> int:
        """How many keys that no test controls have had a request since this monotonic time."""
        return sum(
            each.controlled_since is None and each.verifier.latest_arrival >= since
            for each in self.by_label.values()
        )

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
        self._evicted.keep(oldest.label, None)
        oldest.journal.limit_hit(f"only {MAX_WORKSPACES} workspaces are kept")
        self._retire(oldest)

    def _retire(self, workspace: Workspace) -> None:
        for hook in self._shared.before_close:
            hook(workspace)
        del self.by_label[workspace.label]
        self._retired.add(workspace.unread_findings())
        workspace.close()
