"""Check that adding this project to a real one changes none of the versions that it had."""

import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

PROJECTS = ["crewai", "langchain-mcp-adapters", "litellm[proxy]", "pydantic-ai", "strands-agents"]
OLD_PINS = "click==8.1.8 docker==7.1 fastapi==0.128 mcp==1.25 pydantic==2.11.10 uvicorn==0.40"
OURS = f"ptc-emulator[mcp] @ {Path(__file__).resolve().parents[1].as_uri()}"


def resolved(*requirements):
    options = ["--quiet", "--no-annotate", "--no-header", "--python-version=3.12"]
    command = [find_uv_bin(), "pip", "compile", *options, "-"]
    text = subprocess.check_output(command, input="\n".join(requirements), text=True)
    return set(text.splitlines())


failed = False
for requirements in [*([project] for project in PROJECTS), OLD_PINS.split()]:
    alone = resolved(*requirements)
    moved = sorted(alone - resolved(*requirements, OURS))
    named = sorted(pin for pin in alone if pin.partition("==")[0] == requirements[0].split("[")[0])
    print(*named or requirements, f"loses {', '.join(moved)}" if moved else "keeps every version")
    failed |= bool(moved)
sys.exit(failed)
