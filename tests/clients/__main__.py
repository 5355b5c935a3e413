"""Audit real clients, and write docs/clients.md. The exit status is 1 after any surprise."""

import argparse
import sys

from tests.clients.audits import REPORTS, AuditFailed
from tests.clients.environments import InstallFailed
from tests.clients.matrix import BUGS, CLIENTS
from tests.clients.scorecard import PAGE, scorecard


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.clients", description=__doc__)
    parser.add_argument("--ci", action="store_true", help="a quick subset, and write no page")
    parser.add_argument("--only", default="", metavar="TEXT", help="audits with this in their name")
    parser.add_argument("--resume", action="store_true", help="skip audits whose report is kept")
    options = parser.parse_args()

    everything = [(row, audit) for row in (*BUGS, *CLIENTS) for audit in row.audits]
    chosen = [
        (row, audit)
        for row, audit in everything
        if options.only in str(audit) and (row.is_in_ci(audit) or not options.ci)
    ]
    if not chosen:
        parser.error(f"no audit has {options.only!r} in its name")

    failed = 0
    for row, audit in chosen:
        try:
            audit.environment.prepare()
            if not (options.resume and audit.path.exists()):
                audit.run()
            surprises = list(row.surprises(audit))
        except (InstallFailed, AuditFailed) as error:
            surprises = [str(error)]
        failed += bool(surprises)
        print(f"{'FAILED' if surprises else 'ok':6} {audit}", *surprises, sep="\n  ", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed. The reports are in {REPORTS}.")

    if not (failed or options.ci):
        if all(each.path.exists() and not any(row.surprises(each)) for row, each in everything):
            PAGE.write_text(scorecard(), "utf-8")
            print(f"Wrote {PAGE}.")
        else:
            print(f"{PAGE.name} is unchanged: it needs a good report of every audit.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
