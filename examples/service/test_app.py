"""Tests of the service in a process of its own. `pytest -n 2` starts one for each worker."""

import json
import os
import shlex
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

# SERVICE_COMMAND may start it in a container instead.
IN_A_PROCESS = f"{shlex.quote(sys.executable)} -m uvicorn app:app --port {{port}}"
FIND_LATE = """
import json
print(*[order["id"] for order in json.loads(await list_orders({})) if order["days_late"]])
"""


@pytest.fixture(scope="session")
def service():
    """The service's URL. It inherits the variables that send it to this worker's emulator."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = shlex.split(os.environ.get("SERVICE_COMMAND", IN_A_PROCESS).format(port=port))
    with subprocess.Popen(command, cwd=Path(__file__).parent) as process:
        try:
            while not is_up(url):
                assert process.poll() is None, "the service did not start"
                time.sleep(0.05)
            yield url
        finally:
            process.terminate()


@pytest.fixture
def chat(service):
    """The URL of a new chat. The emulator is reset for each test, but the service is not."""
    return f"{service}/chats/{uuid.uuid4()}"


def is_up(url):
    try:
        urlopen(f"{url}/openapi.json").close()
    except OSError:
        return False
    return True


def post(url, **body):
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urlopen(request) as response:
        return json.load(response)


def test_it_finds_the_late_order(ptc, chat):
    ptc.script({"code": FIND_LATE}, {"text": "{{ stdout | trim }} is late."})
    assert post(chat, text="Is anything late?") == {"answer": "B-2 is late."}


def test_a_second_turn_has_the_first_turns_variables(ptc, chat):
    ptc.script(
        {"code": "total = 42"},
        {"text": "Noted."},
        {"code": "print(total)"},
        {"text": "It was {{ stdout | trim }}."},
    )
    post(chat, text="Remember the total.")
    assert post(chat, text="What was it?") == {"answer": "It was 42."}


def test_an_approval_may_take_an_hour(ptc, chat):
    ptc.script(
        {"code": FIND_LATE},
        {"call": {"name": "refund", "input": {"order": "{{ stdout | trim }}"}}},
        {"text": "{{ results[0] }}"},
    )
    assert post(chat, text="Refund what is late.") == {"to_approve": ["B-2"]}
    ptc.advance(3600)
    assert post(f"{chat}/approval") == {"answer": "Refunded B-2."}
