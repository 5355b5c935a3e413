"""`ptc-emulator image build`."""

import click

from ptc_emulator.cli.sandboxes import show_progress
from ptc_sandbox import SandboxUnavailable, build_runtime_image


@click.group("image")
def command() -> None:
    """Manage the Docker image that code runs in."""


@command.command()
@click.option(
    "--base-image",
    metavar="NAME",
    help="A Debian image with Python 3.11, in place of python:3.11-slim.",
)
@click.option("--network", metavar="NAME", help="The Docker network for the build, such as `host`.")
def build(base_image: str | None, network: str | None) -> None:
    """Build an image with the real container's libraries and programs."""
    try:
        tag = build_runtime_image(base_image=base_image, network=network, progress=show_progress)
    except SandboxUnavailable as error:
        raise click.ClickException(f"{error}. {error.remedy}".strip()) from None
    click.echo(f"Built {tag}. The docker sandbox now uses it unless --image names another.")
