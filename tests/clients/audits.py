"""Runs `ptc-emulator audit` on one agent, and keeps its report."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from tests.clients.environments import CACHE, Environment

Json = dict[str, Any]

REPORTS = CACHE / "reports"
# The agent inherits these, so there is no real key, profile or proxy among them.
_INHERITED = re.compile(r"PATH|HOME|XDG_\w+|DOCKER_\w+|CONTAINER_HOST|PTC_EMULATOR_(IMAGE|SANDBOX)")
_TIMEOUT_SECONDS = 180  # A framework's first import is slow, and slower on a busy machine.


class AuditFailed(Exception):
    pass


@dataclass(frozen=True)
class Audit:
    environment: Environment
    agent: str  # A file in agents/, without its suffix, and then flags.
    options: tuple[str, ...] = ()
    plain_fails: bool = False  # Then it is varied all the same, if it gets as far as an answer.

    def __str__(self) -> str:
        return " ".join([str(self.environment), self.agent, *self.options])

    @property
    def path(self) -> Path:
        return REPORTS / (re.sub(r"[^\w.]+", "-", str(self)).strip("-") + ".json")

    @property
    def report(self) -> Json:
        return json.loads(self.path.read_text("utf-8"))

    @property
    def failures(self) -> list[Json]:
        return [run for run in self.report["runs"] if run["status"] in ("failed", "known")]

    @property
    def day(self) -> date:
        return datetime.fromtimestamp(self.path.stat().st_mtime, UTC).date()

    def run(self) -> None:
        REPORTS.mkdir(exist_ok=True)
        self.path.unlink(missing_ok=True)
        audit = [sys.executable, "-m", "ptc_emulator", "audit", f"--timeout={_TIMEOUT_SECONDS}"]
        audit += [f"--report={path}" for path in (self.path, self.path.with_suffix(".html"))]
        audit.append("--may-call=count_stock")
        with tempfile.TemporaryDirectory(prefix="ptc-client-") as scratch:
            command = self.environment.command(self.agent.split(), Path(scratch))
            if self.plain_fails:
                Path(scratch, "known.txt").write_text("plain\n")
                audit.append("--known=known.txt")
            process = subprocess.run(
                [*audit, *self.options, "--", *command],
                cwd=scratch,
                env={name: os.environ[name] for name in filter(_INHERITED.fullmatch, os.environ)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        if not self.path.exists():
            raise AuditFailed(process.stderr)
