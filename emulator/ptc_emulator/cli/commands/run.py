"""`ptc-emulator run`."""

import os
import shutil
import signal
import subprocess
import sys
from typing import Any

import click

from ptc_emulator.cli.options import server_options
from ptc_emulator.cli.wrapping import NO_REQUEST, WrapsCommand, options_as_typed
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.environment import command_environment
from ptc_emulator.testkit.expectations import checked_expectation, complaints
from ptc_emulator.testkit.process import EmulatorError, ServerProcess

if sys.platform == "win32":
    _SIGNALS = (signal.SIGINT, signal.SIGBREAK)
else:
    _SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command("run", cls=WrapsCommand)
@server_options
@click.option(
    "--expect",
    "expected",
    metavar="KIND[:NAME]",
    type=checked_expectation,
    multiple=True,
    help="A problem that must happen, and is excused. NAME is a tool or a rule. Repeatable.",
)
@click.option(
    "--accept-output",
    is_flag=True,
    help="Where code prints other than a step's `expect`, write the new output into its script.",
)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@click.pass_context
def command(
    context: click.Context,
    /,
    words: tuple[str, ...],
    expected: tuple[str, ...],
    accept_output: bool,
    **options: Any,
) -> None:
    """Run a command against a server of its own, and print the verdict.

    The command gets ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY. The exit status is the command's,
    or 1 if it succeeded although the verdict is bad or no request arrived.
    """
    typed = options_as_typed(without=["--expect", "--accept-output"])
    try:
        arguments = ["--started-by=command", f"--port={options['port']}", *typed]
        server = ServerProcess(arguments, show_log=True)
        try:
            with Emulator(server.url, api_key=options["client_key"]) as emulator:
                status = _run(words, emulator)
                if accept_output:
                    accepted = emulator.accept_output(*options["scripts"], everywhere=True)
                    click.echo(f"ptc-emulator: accepted {len(accepted)} new output(s).", err=True)
                verdict = emulator.verify(everywhere=True)
        finally:
            server.stop()  # This flushes its log, so the verdict comes last.
    except EmulatorError as error:
        raise click.ClickException(str(error)) from None
    found = complaints(verdict, expected)
    click.echo(_describe(verdict.requests, found), err=True)
    context.exit(status or int(bool(found) or not verdict.requests))


def _run(words: tuple[str, ...], emulator: Emulator) -> int:
    """The command's exit status, as a shell would give it."""
    if sys.platform == "win32":  # Only its shell knows that `npm` means `npm.cmd`.
        words = (shutil.which(words[0]) or words[0], *words[1:])
    try:
        child = subprocess.Popen(words, env=command_environment(emulator))
    except OSError as error:
        click.echo(f"Error: can't run {words[0]}: {error.strerror}", err=True)
        raise SystemExit(127 if isinstance(error, FileNotFoundError) else 126) from None

    def pass_on(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the command too, and many take a second one as "abort".
        if not _from_the_terminal(number):
            child.send_signal(number)

    earlier = {number: signal.signal(number, pass_on) for number in _SIGNALS}
    status = child.wait()
    for number, handler in earlier.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _from_the_terminal(number: int) -> bool:
    if sys.platform == "win32":
        return True  # Only a console sends signals, and to all of its processes.
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return number == signal.SIGINT and os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _describe(requests: int, found: list[str]) -> str:
    if not requests:
        return f"ptc-emulator: {NO_REQUEST}"
    problems = _counted(len(found), "problem") if found else "no problems"
    summary = f"ptc-emulator: {_counted(requests, 'request')}, {problems}."
    return "\n".join([summary, *(f"  {problem}" for problem in found)])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")
