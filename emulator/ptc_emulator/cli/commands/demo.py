"""`ptc-emulator demo`."""

import sys
from typing import Any

import click

from ptc_emulator.audit.engine import Audit
from ptc_emulator.audit.function import FunctionAgent
from ptc_emulator.audit.options import Options
from ptc_emulator.audit.reports.scorecard import scorecard, terminal_width
from ptc_emulator.cli.options import image_option, offline_option, sandbox_option
from ptc_emulator.cli.sandboxes import choose
from ptc_emulator.demo import SCRIPT, agent, narration
from ptc_emulator.settings import Settings
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError
from ptc_sandbox import SandboxUnavailable

_TOOL_THAT_READS = "track_order"  # Its name does not say so.
_VARIATIONS = ("calls-reordered", "pause-turn", "many-at-once", "overloaded", "container-gone")


@click.command("demo")
@sandbox_option
@image_option
@offline_option
def command(**options: Any) -> None:
    """Run an example agent, on the official SDK, against a server of its own. Then audit it."""
    options["sandbox"] = kind = _sandbox_for(Settings(**options))
    try:
        with Emulator(improvise=True, may_call=_TOOL_THAT_READS, **options) as emulator:
            emulator.load(SCRIPT)
            click.echo(f"An agent on the anthropic SDK, talking to {emulator.url}")
            click.echo(f"Claude's words come from a script. Its code runs (sandbox: {kind}).")
            for message in agent.converse(emulator.client()):
                narration.show(message)
            emulator.check()
            _audit(emulator)
    except EmulatorError as error:
        raise click.ClickException(str(error)) from None


def _audit(emulator: Emulator) -> None:
    click.secho(
        "\nThat worked. But the real API may answer in other ways. Auditing...\n", bold=True
    )
    client = emulator.client()
    words = ["--may-call", _TOOL_THAT_READS, "--", sys.executable, "-m", agent.__name__]
    audited = FunctionAgent(emulator, lambda: agent.print_answer(client), words)
    options = Options(only=_VARIATIONS)
    report = Audit(audited, audited.run(None, options.plain_limits()), options).run(agent.__name__)
    click.echo(scorecard(report, terminal_width(), partial=True))
    click.echo("\nTry all the variations on your own agent: ptc-emulator audit -- COMMAND")


def _sandbox_for(settings: Settings) -> str:
    try:
        return choose(settings, defer_trial=False).launcher.name
    except SandboxUnavailable as error:
        if settings.sandbox != "auto" or sys.platform == "win32":
            raise click.ClickException(str(error)) from None
        click.secho(
            "No sandbox can be had here, so the demo runs its own code unconfined. "
            "`ptc-emulator doctor` says why, and how to get one.",
            fg="yellow",
        )
        return "unconfined"
