"""The `ptc-emulator` command. Each module in `commands` is one subcommand, imported when used."""

import importlib
import io
import pkgutil
import sys
from typing import Any

import click

from ptc_emulator.cli import commands


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        if sys.platform == "win32":  # Its pipes default to a code page that lacks most characters.
            for stream in (sys.stdout, sys.stderr):
                if isinstance(stream, io.TextIOWrapper):
                    stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # On Windows click would expand wildcards and variables, even in the command given to `run`.
        return super().main(*arguments, windows_expand_args=False, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                loaded = importlib.import_module(f"{commands.__name__}.{module.name}")
                command: click.Command = loaded.command
                return command
        return None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="ptc-emulator")
def main() -> None:
    """A local stand-in for Anthropic's Messages API that really runs Claude's code."""
