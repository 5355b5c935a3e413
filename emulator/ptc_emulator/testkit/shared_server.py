"""The fixture's workspace on a server that is already running, such as a compose service."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ptc_emulator.testkit.control import NoAnswer, send
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError


class SharedServer(Emulator):
    """Each process has a key of its own. `scripts` stand in for the server's `--scripts`."""

    def __init__(self, url: str, scripts: Sequence[Path]) -> None:
        required_key = os.environ.get("PTC_EMULATOR_CLIENT_KEY", "").strip()
        super().__init__(url, api_key=required_key)
        self._standing_scripts = scripts
        if "PYTEST_XDIST_WORKER" in os.environ and (required_key or self._needs_no_key()):
            raise EmulatorError(
                f"the server at {url} has one workspace, so xdist's workers would reset each "
                "other's tests. Start it without --single-workspace and --client-key."
            )

    def reset(self) -> None:
        super().reset()
        for path in self._standing_scripts:
            self.load(path, optional=True)

    def _needs_no_key(self) -> bool:
        """Which is so only with --single-workspace."""
        with suppress(EmulatorError, NoAnswer):
            return bool(send("GET", f"{self.url}/_emulator/verify", ""))
        return False
