import os
import platform

import click

from benchmarks import audit, features, libraries, load, main_job
from ptc_sandbox import SandboxUnavailable, choose_launcher

PARTS = {
    "main": main_job,
    "features": features,
    "libraries": libraries,
    "load": load,
    "audit": audit,
}


def is_available(sandbox):
    try:
        choose_launcher(sandbox, image=os.environ.get("PTC_EMULATOR_IMAGE"))
    except SandboxUnavailable as error:
        click.echo(f"Leaving out `{sandbox}`. {error}", err=True)
        return False
    return True


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--sandbox", "wanted", multiple=True, default=["docker", "local"])
def main(parts, wanted):
    """Measure, and print Markdown tables. With no PARTS, only `main`."""
    sandboxes = [sandbox for sandbox in wanted if is_available(sandbox)]
    if not sandboxes:
        raise click.ClickException("there is no sandbox to measure.")
    print(f"Python {platform.python_version()}, {platform.system()}, {os.cpu_count()} cores")
    for part in parts or ["main"]:
        PARTS[part].report(sandboxes)


main()
