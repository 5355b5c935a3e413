"""`ptc-emulator doctor`."""

import asyncio
import time
from typing import Any

import click

from ptc_emulator.cli.options import image_option, offline_option, sandbox_option
from ptc_emulator.cli.sandboxes import choose
from ptc_emulator.settings import Settings
from ptc_sandbox import LIBRARIES, Finished, Launcher, Pool, SandboxLost, SandboxUnavailable

_PROBE = "import platform; print('Python', platform.python_version(), end='')"


@click.command("doctor")
@sandbox_option
@image_option
@offline_option
def command(**options: Any) -> None:
    """Say which sandbox would be used, why, and how to get a better one."""
    try:
        choice = choose(Settings(**options), defer_trial=False)
    except SandboxUnavailable as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Sandbox: {choice.launcher.name}, because {choice.reason}.")
    started = time.monotonic()
    try:
        found, missing = asyncio.run(_try_out(choice.launcher))
    except (SandboxLost, SandboxUnavailable) as error:
        raise click.ClickException(f"it could not run code: {error}") from None
    click.echo(f"It ran code in {time.monotonic() - started:.2f} s: {found}.")
    if missing:
        click.echo(
            f"{len(missing)} of {len(LIBRARIES)} libraries will be installed on first use, "
            "or by `ptc-emulator libraries install`."
        )
    for advice in choice.advice:
        click.echo(advice)


async def _try_out(launcher: Launcher) -> tuple[str, list[str]]:
    async with Pool(launcher) as pool:
        sandbox = await pool.lease()
        outcome = await sandbox.run_python(_PROBE, cell_id="doctor")
        missing = await sandbox.missing_libraries(LIBRARIES)
    if not isinstance(outcome, Finished) or outcome.return_code:
        raise SandboxUnavailable(str(outcome))
    return outcome.stdout, missing
