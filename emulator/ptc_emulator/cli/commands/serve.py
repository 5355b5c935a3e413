"""`ptc-emulator serve`."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click

from ptc_emulator.cli.options import server_options
from ptc_emulator.cli.sandboxes import choose
from ptc_emulator.settings import Settings


@click.command("serve")
@server_options
@click.option("--until-stdin-closes", is_flag=True, hidden=True)
def command(until_stdin_closes: bool, **options: Any) -> None:
    """Serve the emulated API. The first line of output holds its URL."""
    settings = Settings(**options)
    with ThreadPoolExecutor(1) as background:
        # Finding a sandbox is mostly waiting, which these imports can fill.
        choosing = background.submit(
            choose, settings.sandbox, settings.image, settings.cell_timeout
        )
        from ptc_emulator.emulation import Emulation
        from ptc_emulator.http.server import Server, listen, url_of
        from ptc_emulator.scripts.loading import ScriptError

        choice = choosing.result()
    try:
        emulation = Emulation(settings, choice.launcher)
    except ScriptError as error:
        raise click.ClickException(str(error)) from None
    try:
        listener = listen(settings.host, settings.port)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise click.ClickException(
            f"can't listen on {settings.host}:{settings.port}: {reason}"
        ) from None

    def announce() -> None:
        click.echo(f"ptc-emulator is serving {url_of(listener)} (sandbox: {choice.launcher.name})")

    server = Server(emulation, announce)
    if until_stdin_closes:
        server.stop_when_stdin_closes()
    with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down.
        server.run([listener])
