"""`ptc-emulator serve`."""

import contextlib
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from ptc_emulator.cli.options import server_options
from ptc_emulator.cli.sandboxes import choose
from ptc_emulator.settings import Settings, is_loopback


@click.command("serve")
@server_options
@click.option("--until-stdin-closes", is_flag=True, hidden=True)
def command(until_stdin_closes: bool, **options: Any) -> None:
    """Serve the emulated API. The first line of output holds its URL."""
    if options["improvise"] is None:
        # `run` and the fixture read our output through a pipe, so they stay strict.
        options["improvise"] = sys.stdout.isatty() and not (
            options["scripts"] or options["upstream"]
        )
    settings = Settings(**options)
    _refuse_conflicts(settings)
    gc.disable()  # Start-up makes next to no garbage, and looking for it takes a tenth of the time.
    with ThreadPoolExecutor(1) as background:
        # Finding a sandbox is mostly waiting, which these imports can fill.
        choosing = background.submit(
            choose, settings.sandbox, settings.image, settings.cell_timeout
        )
        from ptc_emulator.emulation import Emulation
        from ptc_emulator.scripts.loading import ScriptError
        from ptc_emulator.server.running import Server, listen, url_of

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
        gc.freeze()
        gc.enable()
        url = url_of(listener)
        click.echo(
            f"ptc-emulator is serving {url} (sandbox: {choice.launcher.name}, "
            f"model: {_mode(settings)}). The inspector is at {url}/"
        )

    server = Server(emulation, announce)
    if until_stdin_closes:
        server.stop_when_stdin_closes()
    with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down.
        server.run([listener])


def _refuse_conflicts(settings: Settings) -> None:
    if settings.record and not (settings.upstream or settings.improvise):
        raise click.UsageError("--record has nothing to save without --upstream or --improvise.")
    if not settings.upstream:
        # In the environment they may be waiting for another day.
        source_of = click.get_current_context().get_parameter_source
        for name in ("model", "key"):
            if source_of(f"upstream_{name}") is ParameterSource.COMMANDLINE:
                raise click.UsageError(f"--upstream-{name} needs --upstream.")
        return
    if settings.improvise:
        raise click.UsageError("--improvise and --upstream each replace Claude. Choose one.")
    if settings.upstream_key and not (settings.client_key or is_loopback(settings.host)):
        raise click.UsageError(
            f"whoever reaches {settings.host}:{settings.port} could spend the upstream's key. "
            "Set --client-key or PTC_EMULATOR_CLIENT_KEY, or listen on 127.0.0.1."
        )
    upstream = urlsplit(settings.upstream)
    if is_loopback(upstream.hostname or "") and upstream.port == settings.port:
        raise click.UsageError("--upstream is this server's own address.")


def _mode(settings: Settings) -> str:
    if settings.upstream:
        stand_in = f"{settings.upstream_model or 'upstream'} at {settings.upstream}"
    elif settings.improvise:
        stand_in = "improviser"
    else:
        return "scripts only"
    mode = f"scripts, then {stand_in}" if settings.scripts else stand_in
    return f"{mode}, recorded in {settings.record}" if settings.record else mode
