"""The npm package, installed from its tarball in a folder outside the checkout."""

import json
import os
import re
import shutil
import socket
import sysconfig
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.commands import EXAMPLES, ROOT, cli, code_blocks, execute, program
from tests.support.production import listening
from tests.support.sandboxes import QUICKEST

PACKAGE = ROOT / "emulator/node"
VITEST = ["node_modules/vitest/vitest.mjs", "run", "--testTimeout=60000"]
OTHER_RUNNERS = {
    "jest": ["node_modules/jest/bin/jest.js", "--testRegex=other-runners", "--testTimeout=60000"],
    "node:test": ["--test", "other-runners.cjs"],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    npm, folder = program("npm"), tmp_path_factory.mktemp("project")
    if not (PACKAGE / "node_modules").exists():
        pytest.skip("needs `npm ci` in emulator/node")
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    execute(npm, "pack", "--pack-destination", folder, cwd=PACKAGE)
    execute(npm, "install", "--offline", "--no-audit", *folder.glob("*.tgz"), cwd=folder)
    installed = [each.name for each in (folder / "node_modules").glob("[!.]*")]
    assert installed == ["ptc-emulator"]  # It has no dependencies.
    for name in ("@ai-sdk", "@anthropic-ai", "ai", "jest", "vitest"):
        (folder / "node_modules" / name).symlink_to(PACKAGE / "node_modules" / name)
    return folder


@pytest.fixture
def production():
    with listening() as listener:
        yield listener


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_vitest_passes_and_fails_the_right_tests_on_one_server(project, production):
    options = [
        "--reporter=json",
        "--outputFile=report.json",
        "--maxWorkers=2",
        "passing",
        "failing",
    ]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    env = production.env | {"PTC_EMULATOR_SANDBOX": QUICKEST, "PATH": path}
    execute("node", *VITEST, *options, env=env, cwd=project, status=1)
    files = json.loads((project / "report.json").read_text())["testResults"]
    tests = [test for file in files for test in file["assertionResults"]]
    failures = {t["title"]: t["failureMessages"][0] for t in tests if t["status"] == "failed"}
    expected = {
        "walks away": r'unanswered_call: .*ptc-emulator timeline.*lookup \{"key": ?7\}',
        "wrong answer": r"to be 'Hi\.'.*ptc-emulator timeline.*Greet me\.",
        "hidden crash": "code_failed: .*ZeroDivisionError",
        "swallowed escape": r"escaped_request: .*api\.anthropic\.com",
    }
    assert failures.keys() == expected.keys(), failures
    for title, pattern in expected.items():
        assert re.search(pattern, failures[title], re.DOTALL), failures[title]
    assert [test["status"] for test in tests].count("passed") == 8
    assert [b"weather.example" in each for each in production.received] == [True]

    first, second = (project / "urls").read_text().split()
    assert first == second
    deadline = time.monotonic() + 60
    while is_listening(first):
        assert time.monotonic() < deadline, "the server outlived the tests"
        time.sleep(0.05)


@pytest.mark.parametrize("runner", OTHER_RUNNERS)
def test_other_runners_use_the_same_client(project, production, emulator, runner):
    env = production.env | {"PTC_EMULATOR_URL": emulator.url}
    finished = execute("node", *OTHER_RUNNERS[runner], env=env, cwd=project, status=1)
    printed = finished.stdout + finished.stderr
    assert re.search(r"1 failed, 1 passed|pass 1\n. fail 1", printed), printed
    assert "unreached_steps: " in printed
    assert production.received == []


def test_a_missing_server_is_explained(project, production):
    code = "require('ptc-emulator').withEmulator(() => {})"
    env = production.env | {"PATH": project}
    finished = execute(program("node"), "-e", code, env=env, cwd=project, status=1)
    assert "`ptc-emulator` command is not on PATH" in finished.stderr


def test_the_example_and_the_manuals_tests_pass_under_run(project, production):
    ignore = shutil.ignore_patterns("node_modules", "package*.json")
    folder = shutil.copytree(EXAMPLES / "typescript", project / "example", ignore=ignore)
    tests = [each for each in code_blocks("typescript.md", "ts") if "/vitest" in each]
    assert code_blocks("../README.md", "ts") == tests[:1]
    for number, test in enumerate(tests):
        (folder / f"manual-{number}.test.ts").write_text(test)
    vitest = ["node", project / VITEST[0], *VITEST[1:], "--no-isolate", "--maxWorkers=1"]
    env = production.env | {"NO_COLOR": "1"}
    finished = cli("run", "--sandbox", QUICKEST, "--", *vitest, env=env, cwd=folder)
    assert tests
    assert f"Test Files  {len(tests) + 1} passed" in finished.stdout
    assert " requests, no problems." in finished.stderr


@pytest.mark.parametrize("folder", [PACKAGE, EXAMPLES / "typescript"])
def test_a_lock_file_leaves_the_registry_to_the_user(folder):
    assert '"resolved": "http' not in (folder / "package-lock.json").read_text()
