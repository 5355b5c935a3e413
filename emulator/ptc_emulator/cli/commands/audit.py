"""`ptc-emulator audit`."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from ptc_emulator.audit.command import CommandAgent, quoted
from ptc_emulator.audit.engine import Audit, Progress
from ptc_emulator.audit.known import read_known
from ptc_emulator.audit.options import MAX_RUNS, Options, check_ids
from ptc_emulator.audit.reports import check_destination, write_report
from ptc_emulator.audit.reports.scorecard import scorecard, terminal_width
from ptc_emulator.audit.reports.text import safe
from ptc_emulator.audit.results import Report
from ptc_emulator.cli.options import server_options
from ptc_emulator.cli.wrapping import NO_REQUEST, WrapsCommand, options_as_typed
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError

T = TypeVar("T")

_NOT_IN_A_REPEAT = ("--jobs", "--only", "--fail-fast", "--known", "--report", "--max-runs")
_NOT_FOR_THE_SERVER = (*_NOT_IN_A_REPEAT, "--timeout")
_SECRET = ("--client-key", "--upstream-key")
_MOST_JOBS = 8
_SHOWN_OUTPUT = 2000


class NothingAudited(click.ClickException):
    exit_code = 2


def _ids(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    ids = [each for value in values for each in value.split(",") if each]
    return _checked(lambda: check_ids(ids)) or ids


def _known(_: click.Context, __: click.Parameter, path: Path | None) -> list[str]:
    entries = _checked(lambda: read_known(path)) if path else []
    return _checked(lambda: check_ids(entries)) or entries


def _destinations(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> Any:
    _checked(lambda: list(map(check_destination, paths)))
    return paths


def _checked(work: Callable[[], T]) -> T:
    try:
        return work()
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("audit", cls=WrapsCommand)
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help=f"How many runs at once. By default one for each core, up to {_MOST_JOBS}.",
)
@click.option(
    "--only",
    metavar="ID",
    multiple=True,
    callback=_ids,
    help="Make only this run, or this variation's, and show timelines. Repeatable.",
)
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option(
    "--known",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_known,
    help="Accepted failures, an id on each line. One that no longer fails is a failure.",
)
@click.option(
    "--report",
    "destinations",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    multiple=True,
    callback=_destinations,
    help="Write .json, .xml (JUnit) or .html. Repeatable.",
)
@click.option(
    "--max-runs",
    type=click.IntRange(1),
    default=MAX_RUNS,
    metavar="N",
    help="Past this many, runs are sampled by --seed.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long the agent may go without a request. By default it follows from the plain run.",
)
@server_options
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...], destinations: tuple[Path, ...], **given: Any) -> None:
    """Run an agent once for each way in which the API may answer, and report what breaks it.

    The exit status is 0 if nothing failed, 1 if a run did, and 2 if no request arrived.
    """
    options = Options(
        jobs=given["jobs"] or min(os.cpu_count() or 1, _MOST_JOBS),
        seed=given["seed"] or 0,
        **{name: given[name] for name in ("only", "known", "fail_fast", "max_runs", "timeout")},
    )
    arguments = ["--started-by=command", f"--port={given['port']}"]
    arguments += [*options_as_typed(without=_NOT_FOR_THE_SERVER)]
    if given["improvise"] is None and not given["upstream"]:
        arguments.insert(0, "--improvise")
    if given["single_workspace"] or given["client_key"]:
        options = replace(options, jobs=1)
    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        report = _audit(words, arguments, options, given["client_key"])
        if report is None:
            click.echo("The agent uses a key of its own, so its runs will take turns.", err=True)
            arguments.insert(0, "--single-workspace")
            report = _audit(words, arguments, replace(options, jobs=1), None)
    except EmulatorError as error:
        raise NothingAudited(str(error)) from None
    except OSError as error:
        raise NothingAudited(f"can't run {words[0]}: {error.strerror}") from None
    assert report is not None
    chosen = bool(options.only)
    click.echo(scorecard(report, terminal_width(), in_full=chosen, partial=chosen))
    for path in destinations:
        write_report(report, path)
    sys.exit(int(not report.ok))


def _audit(
    words: Sequence[str], arguments: list[str], options: Options, key: str | None
) -> Report | None:
    """None if requests went to another workspace than their run's."""
    with Emulator(args=arguments, client_key=key) as server:
        repeated = options_as_typed(without=_NOT_IN_A_REPEAT + _SECRET)
        agent = CommandAgent(words, server.url, key=key, options=repeated)

        def work() -> Report | None:
            first = agent.run(None, options.plain_limits())
            if server.verify(everywhere=True).requests > first.requests:
                return None
            if not first.requests:
                said = safe(first.ending.output[-_SHOWN_OUTPUT:])
                ended = f"It exited with {first.ending.status}.\n{said}"
                raise NothingAudited(f"{NO_REQUEST} {ended}".rstrip())
            with ExitStack() as bars:
                return Audit(agent, first, options, _progress_bar(bars)).run(quoted(words))

        # In a thread, so that a signal never comes between starting a process and noting it.
        with ThreadPoolExecutor(1) as background, closing(agent):
            audit = background.submit(work)
            while not wait([audit], timeout=0.2).done:  # Windows can't interrupt a long wait.
                pass
            return audit.result()


def _progress_bar(stack: ExitStack) -> Progress:
    def start(total: int) -> Callable[[], None]:
        bar = click.progressbar(length=total, label="Auditing", show_pos=True, file=sys.stderr)
        return partial(stack.enter_context(bar).update, 1)

    return start
