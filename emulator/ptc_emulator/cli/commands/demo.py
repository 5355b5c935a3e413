"""`ptc-emulator demo`."""

import click

from ptc_emulator.cli.options import image_option, sandbox_option
from ptc_emulator.cli.sandboxes import choose, show_progress
from ptc_emulator.demo import SCRIPT, agent, narration
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError
from ptc_sandbox import Kind, SandboxUnavailable, choose_launcher


@click.command("demo")
@sandbox_option
@image_option
def command(sandbox: Kind, image: str | None) -> None:
    """Run an example agent, on the official SDK, against a server of its own."""
    kind = _best_sandbox(image) if sandbox == "auto" else choose(sandbox, image).launcher.name
    try:
        with Emulator(sandbox=kind, image=image) as emulator:
            emulator.load(SCRIPT)
            click.echo(f"An agent on the anthropic SDK, talking to {emulator.url}")
            click.echo(f"Claude's words come from a script. Its code runs (sandbox: {kind}).")
            for message in agent.converse(emulator.client()):
                narration.show(message)
            emulator.check()
    except EmulatorError as error:
        raise click.ClickException(str(error)) from None


def _best_sandbox(image: str | None) -> str:
    try:
        return choose_launcher(image=image, progress=show_progress).launcher.name
    except SandboxUnavailable:
        click.secho(
            "No sandbox can be had here, so the demo runs its own code unconfined. "
            "`ptc-emulator doctor` says why, and how to get one.",
            fg="yellow",
        )
        return "unconfined"
