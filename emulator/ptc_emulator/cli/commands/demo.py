"""`ptc-emulator demo`."""

import sys
from typing import Any

import click

from ptc_emulator.cli.options import image_option, offline_option, sandbox_option
from ptc_emulator.cli.sandboxes import choose
from ptc_emulator.demo import SCRIPT, agent, narration
from ptc_emulator.settings import Settings
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError
from ptc_sandbox import SandboxUnavailable


@click.command("demo")
@sandbox_option
@image_option
@offline_option
def command(**options: Any) -> None:
    """Run an example agent, on the official SDK, against a server of its own."""
    options["sandbox"] = kind = _sandbox_for(Settings(**options))
    try:
        with Emulator(**options) as emulator:
            emulator.load(SCRIPT)
            click.echo(f"An agent on the anthropic SDK, talking to {emulator.url}")
            click.echo(f"Claude's words come from a script. Its code runs (sandbox: {kind}).")
            for message in agent.converse(emulator.client()):
                narration.show(message)
            emulator.check()
    except EmulatorError as error:
        raise click.ClickException(str(error)) from None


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
