"""One cached installation for each set of pinned packages, kept outside the checkout."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

AGENTS = Path(__file__).with_name("agents")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ptc-emulator/clients"

# Holds the dependencies that no pin names still, so that a run can be repeated.
RELEASED_BEFORE = "2027-01-02T00:00:00Z"

# No telemetry, no look-ups, and no `.env` file that could point a client elsewhere.
OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

Command = list[str | Path]


class InstallFailed(Exception):
    pass


class Environment(ABC):
    """The first pin is the client under test. The others are what it needs beside it."""

    def __init__(self, *pins: str) -> None:
        self.pins = pins
        recipe = repr((pins, RELEASED_BEFORE, sys.base_prefix, sys.version))
        digest = hashlib.sha256(recipe.encode()).hexdigest()[:8]
        self.folder = CACHE / f"{re.sub(r'[^a-z0-9.]+', '-', pins[0]).strip('-')}-{digest}"

    def __str__(self) -> str:
        return self.pins[0]

    @property
    def version(self) -> str:
        return re.split("==|@", self.pins[0])[-1]

    def prepare(self) -> None:
        CACHE.mkdir(parents=True, exist_ok=True)
        finished = self.folder / ".finished"
        with Path(f"{self.folder}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if finished.exists():
                return
            print(f"installing {' '.join(self.pins)}", file=sys.stderr)
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
            self._install()
            finished.touch()

    @abstractmethod
    def command(self, agent: Sequence[str], scratch: Path) -> Command:
        """What runs an agent, given as a name and flags. `scratch` is an empty folder."""

    @abstractmethod
    def source(self, path: str) -> Path:
        """An installed file."""

    @abstractmethod
    def _install(self) -> None: ...

    def _run(self, *command: str | Path) -> None:
        try:
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise InstallFailed(f"{self} needs `{command[0]}` on the PATH") from None
        except subprocess.CalledProcessError as error:
            raise InstallFailed(f"{self} did not install:\n{error.stderr}") from None


class Python(Environment):
    def command(self, agent: Sequence[str], scratch: Path) -> Command:
        variables = [f"{name}={value}" for name, value in {"HOME": scratch, **OFFLINE}.items()]
        return [
            "env",
            *variables,
            self.folder / "bin/python",
            AGENTS / f"{agent[0]}.py",
            *agent[1:],
        ]

    def source(self, path: str) -> Path:
        return next(self.folder.glob("lib/*/site-packages")) / path

    def _install(self) -> None:
        uv = (sys.executable, "-m", "uv")
        self._run(*uv, "venv", "--python", sys.executable, self.folder)
        options = ("--python", self.folder, "--exclude-newer", RELEASED_BEFORE)
        self._run(*uv, "pip", "install", *options, *self.pins)


class Node(Environment):
    def command(self, agent: Sequence[str], scratch: Path) -> Command:
        # Node looks for packages beside the file that imports them.
        shutil.copytree(AGENTS, scratch, dirs_exist_ok=True)
        (scratch / "node_modules").symlink_to(self.folder / "node_modules")
        return ["env", f"HOME={scratch}", "node", scratch / f"{agent[0]}.mjs", *agent[1:]]

    def source(self, path: str) -> Path:
        return self.folder / "node_modules" / path

    def _install(self) -> None:
        options = ("--before", RELEASED_BEFORE, "--ignore-scripts", "--no-audit", "--no-fund")
        self._run("npm", "install", "--prefix", self.folder, *options, *self.pins)


def environment(pins: Sequence[str]) -> Environment:
    return (Python if "==" in pins[0] else Node)(*pins)
