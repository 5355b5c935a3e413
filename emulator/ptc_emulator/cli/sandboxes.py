"""Choosing a sandbox from the command line."""

import click

from ptc_sandbox import Choice, Kind, Limits, SandboxUnavailable, choose_launcher


def choose(kind: Kind, image: str | None, cell_seconds: float = Limits.cell_seconds) -> Choice:
    try:
        return choose_launcher(
            kind, image=image, limits=Limits(cell_seconds), progress=show_progress
        )
    except SandboxUnavailable as error:
        raise click.ClickException(str(error)) from None


def show_progress(line: str) -> None:
    click.echo(line, err=True)
