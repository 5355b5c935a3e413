"""`ptc-emulator libraries install`."""

import asyncio
from typing import Any

import click

from ptc_emulator.cli.options import image_option, sandbox_option
from ptc_emulator.cli.sandboxes import choose, show_progress
from ptc_emulator.settings import Settings
from ptc_sandbox import LIBRARIES, Installer, NotInstalled, SandboxUnavailable


@click.group("libraries")
def command() -> None:
    """Manage the cache of libraries that code can import."""


@command.command()
@click.argument("names", nargs=-1, metavar="[NAME]...", type=click.Choice(LIBRARIES))
@sandbox_option
@image_option
def install(names: tuple[str, ...], **options: Any) -> None:
    """Install the real container's libraries now, not on first use: all, or those named."""
    try:
        launcher = choose(Settings(**options), defer_trial=False).launcher
        asyncio.run(Installer(launcher, progress=show_progress).install(names or LIBRARIES))
    except (NotInstalled, SandboxUnavailable) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"The `{launcher.name}` sandbox has {', '.join(names) or 'every library'}.")
