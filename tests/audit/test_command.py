"""`ptc-emulator audit`, as a shell runs it."""

import json
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.commands import CLI, ROOT, cli, execute, posix

pytestmark = pytest.mark.usefixtures("quick_sandbox")

PAUSE_BUG = (sys.executable, "-S", "-m", "tests.audit.agents", "TakesAPauseForTheEnd")
HANGS = """
import os, subprocess, sys, time
from tests.audit.agents import Plain

class Hangs(Plain):
    def is_paused(self, response):
        if super().is_paused(response):
            sleep = [sys.executable, "-c", "import time; time.sleep(100)"]
            children = [subprocess.Popen(sleep, start_new_session=apart) for apart in (False, True)]
            with open(sys.argv[1], "a") as file:
                print(os.getpid(), *(child.pid for child in children), file=file)
            time.sleep(100)

Hangs(os.environ["ANTHROPIC_BASE_URL"], os.environ["ANTHROPIC_API_KEY"]).main()
"""


def audit(*arguments, status):
    return cli("audit", *arguments, cwd=ROOT, status=status)


def program(source, *arguments):
    return ("--", sys.executable, "-S", "-c", source, *arguments)


def sound(before="", key='os.environ["ANTHROPIC_API_KEY"]'):
    main = f'Plain(os.environ["ANTHROPIC_BASE_URL"], {key}).main()'
    return program(f"import os\nfrom tests.audit.agents import Plain\n{before}\n{main}")


def survivors(pid_file):
    pids = set(map(int, pid_file.read_text().split()))
    alive = psutil.wait_procs([each for each in psutil.process_iter() if each.pid in pids], 0.5)[1]
    return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


def test_a_bug_is_reported_once_with_a_command_that_repeats_it(tmp_path):
    report = tmp_path / "new" / "audit.json"
    only = "--only=pause-turn,pause-turn-twice,rate-limit,pings"

    printed = audit(only, "--report", report, "--seed", 5, "--", *PAUSE_BUG, status=1).stdout

    data = json.loads(report.read_text("utf-8"))
    (cause,) = data["causes"]
    assert cause["variations"] == ["pause-turn", "pause-turn-twice"]
    assert [data["variations"][name] for name in ("rate-limit", "refusal", "pings")] == [
        "passed",
        "not run",
        "never exercised",
    ]
    assert cause["repeat"] in printed
    assert "1 bug found." in printed
    words = shlex.split(cause["repeat"], posix=sys.platform != "win32")
    assert words[:6] == ["ptc-emulator", "audit", "--seed", "5", "--only", cause["id"]]
    repeated = execute(*CLI, *words[1:], cwd=ROOT, status=1).stdout
    assert "injected pause_turn" in repeated
    assert "1 failed, 1 passed" in repeated


def test_a_known_failure_passes_until_it_is_fixed(tmp_path):
    known = tmp_path / "known.txt"
    known.write_text("\ufeff# Accepted\r\npause-turn  # for now\r\n", "utf-8")
    options = ("--known", known, "--only", "pause-turn", "--fail-fast")

    assert "No new bugs found." in audit(*options, "--", *PAUSE_BUG, status=0).stdout
    assert "pause-turn is listed as a known failure" in audit(*options, *sound(), status=1).stdout


def test_a_script_that_matches_plays_claude(tmp_path):
    script = tmp_path / "stock.yaml"
    script.write_text("steps:\n  - code: print(6 * 7)\n  - text: 'We have {{ stdout }}'\n", "utf-8")

    printed = audit("--scripts", script, "--fail-fast", "--", *PAUSE_BUG, status=1).stdout

    assert "pause-turn@1" in printed
    assert "many-at-once" in printed.partition("Never exercised")[2]


@posix
@pytest.mark.parametrize(
    ("agent", "note"),
    [
        (sound(key="'its-own'"), "a key of its own"),
        (
            sound(
                "import fcntl, time; lock = open('pyproject.toml')\n"
                "fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB); time.sleep(0.3)"
            ),
            "disturbed each other",
        ),
    ],
    ids=["key", "lock"],
)
def test_runs_that_cannot_overlap_take_turns(agent, note):
    finished = audit("--jobs=2", "--only=calls-reordered", *agent, status=0)

    assert note in finished.stdout + finished.stderr
    assert "3 passed" in finished.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (program("exit('no settings')"), "no request arrived"),
        (("--", "no-such-program"), "can't run no-such-program"),
        (("--only", "pause_turn", "--", "true"), "Did you mean 'pause-turn'?"),
        (("--report", "audit.pdf", "--", "true"), "should end in .json"),
    ],
)
def test_nothing_to_audit_is_status_2(arguments, message):
    assert message in audit(*arguments, status=2).stderr


def test_a_hanging_agent_is_ended_with_its_children(tmp_path):
    pids = tmp_path / "pids"

    finished = audit("--only=pause-turn@1", "--timeout=1", *program(HANGS, pids), status=1)

    assert "It hung" in finished.stdout
    assert not survivors(pids)


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(tmp_path, number):
    pids = tmp_path / "pids"
    words = [*CLI, "audit", "--jobs=1", "--only=pause-turn", *map(str, program(HANGS, pids))]
    with subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        while not (pids.exists() and pids.read_text()):
            assert process.poll() is None
            time.sleep(0.02)
        with pids.open("a") as file:
            print(*(each.pid for each in psutil.Process(process.pid).children(True)), file=file)

        process.send_signal(number)

        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert not survivors(pids)
