"""Run real clients against the emulator, and exit non-zero on any surprise."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ptc_emulator import Emulator
from tests.clients.matrix import BUGS, CLIENTS, Bug, Client
from tests.clients.tables import bug_table, client_table
from tests.clients.trial import run


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.clients", description=__doc__)
    parser.add_argument("--ci", action="store_true", help="only the official SDKs and one bug")
    parser.add_argument("--only", default="", metavar="TEXT", help="only rows that name a package")
    parser.add_argument("--verbose", action="store_true", help="show every conversation")
    options = parser.parse_args()

    def selected(row: Client | Bug) -> bool:
        named = any(options.only in str(trial.environment) for trial in row.trials if trial)
        return named and (row.in_ci or not options.ci)

    clients, bugs = list(filter(selected, CLIENTS)), list(filter(selected, BUGS))
    trials = list(dict.fromkeys(trial for row in clients + bugs for trial in row.trials if trial))
    if not trials:
        parser.error(f"no row names {options.only!r}")

    # Nothing started here may reach a real model API, whatever the machine has configured.
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    with Emulator() as server, ThreadPoolExecutor(os.cpu_count()) as pool:
        sandbox = server.health()["sandbox"]
        print(f"{len(trials)} runs, with the {sandbox} sandbox", file=sys.stderr)
        results = dict(zip(trials, pool.map(partial(run, url=server.url), trials), strict=True))

    surprises = [trial for trial in trials if results[trial].outcome != trial.expected]
    for trial in trials if options.verbose else surprises:
        result = results[trial]
        heading = f"{trial}\nexpected: {trial.expected}\nseen:     {result.outcome}"
        print(f"\n{heading}\n{result.details}", file=sys.stderr)
    if clients:
        print(client_table(clients, results), end="\n\n")
    if bugs:
        print(bug_table(bugs, results), end="\n\n")
    print(f"{len(trials) - len(surprises)} passed, {len(surprises)} failed")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
