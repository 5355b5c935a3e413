"""Runs one agent in a fresh workspace."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ptc_emulator import Emulator
from tests.clients.conversations import Conversation
from tests.clients.environments import Environment, InstallFailed
from tests.clients.outcomes import Broken, Outcome
from tests.clients.verdict import judge

TIMEOUT_SECONDS = 180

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


@dataclass(frozen=True)
class Agent:
    name: str  # Of a file in agents/, without the suffix.
    conversation: Conversation
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    environment: Environment
    agent: Agent
    expected: Outcome
    stream: bool = False

    def __str__(self) -> str:
        return " ".join([str(self.environment), self.agent.name, *self.flags])

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.agent.flags, "--stream") if self.stream else self.agent.flags


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    details: str  # For whoever has to explain a surprise.


def run(trial: Trial, url: str) -> Result:
    try:
        trial.environment.prepare()
    except InstallFailed as error:
        return Result(Broken("did not install"), str(error))

    conversation = trial.agent.conversation
    with Emulator(url) as emulator:
        conversation.post_to(emulator)
        try:
            process = _run_agent(trial, emulator)
            outcome = judge(emulator, process, conversation, stream=trial.stream)
            output = [process.stdout, *process.stderr.splitlines()[-20:]]
        except subprocess.TimeoutExpired:
            outcome, output = Broken(f"still ran after {TIMEOUT_SECONDS} s"), []
        details = "\n".join([emulator.timeline(), *map(str, emulator.verify().problems), *output])
        emulator.reset()
    return Result(outcome, details)


def _run_agent(trial: Trial, emulator: Emulator) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory(prefix="ptc-client-") as scratch:
        command = trial.environment.command(trial.agent.name, Path(scratch))
        return subprocess.run(
            [*command, *trial.flags, *trial.agent.conversation.dialogue],
            cwd=scratch,
            # Only PATH is inherited, so no real key, profile or proxy is within reach.
            env={"PATH": os.environ["PATH"], "HOME": scratch, **OFFLINE, **emulator.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
