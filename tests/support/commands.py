"""Running the product's commands as a user's shell would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
CLI = [sys.executable, "-m", "ptc_emulator"]
DEMO_ANSWER = "2 of 5 orders are late. The worst is B-41: held at customs."

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs Linux or macOS")


def execute(*command, env=None, cwd=None, status=0, timeout=600):
    """The finished process, which must have exited with `status`. `env` holds changes."""
    finished = subprocess.run(
        list(map(str, command)),
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        check=False,
    )
    assert finished.returncode == status, finished.stdout[-4000:] + finished.stderr[-4000:]
    return finished


def cli(*arguments, **options):
    return execute(*CLI, *arguments, **options)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def copy_of_the_source(folder):
    """What a clone needs to be installed, with the working tree's edits."""
    for name in ("emulator", "runtime_image", "sandbox"):
        ignore = shutil.ignore_patterns("__pycache__", "node_modules")
        shutil.copytree(ROOT / name, folder / name, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE", "Dockerfile", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def commit_all(folder):
    git = [program("git"), "-C", folder, "-c", "user.name=Tests", "-c", "user.email=t@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        execute(*git, *command)


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
