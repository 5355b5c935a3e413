import os

import pytest

from tests.support.production import listening
from tests.support.sandboxes import QUICKEST

AGENT = """
import functools
import anthropic

TOOLS = [
    {"type": "code_execution_20260120", "name": "code_execution"},
    {
        "name": "lookup",
        "input_schema": {"type": "object"},
        "allowed_callers": ["code_execution_20260120"],
    },
]
REQUEST = dict(
    model="claude-sonnet-4-6",
    max_tokens=99,
    tools=TOOLS,
    messages=[{"role": "user", "content": "Go."}],
)

@functools.cache
def cached_client():
    return anthropic.Anthropic(api_key="its-own-key")

def ask(client):
    return client.messages.create(**REQUEST).content[0]
"""


@pytest.fixture
def production(monkeypatch):
    """What child processes reach in place of any other machine."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with listening() as listener:
        for name, value in listener.env.items():
            monkeypatch.setenv(name, value)
        yield listener


@pytest.fixture
def project(pytester, monkeypatch, production):
    """Runs these tests in a pytest process of their own."""
    monkeypatch.setenv("PTC_EMULATOR_SANDBOX", QUICKEST)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makepyfile(agent=AGENT)

    def run(tests, *arguments, settings="", plugins=()):
        pytester.makeini(f"[pytest]\n{settings}")
        pytester.makepyfile(test_agent=tests)
        # Other plugins take longer to import than these tests take to run.
        loaded = [f"-p{name}" for name in ("ptc_emulator", "xdist", *plugins)]
        return pytester.runpytest_subprocess("--disable-plugin-autoload", *loaded, *arguments)

    return run
