"""Audit every sound design and every mistake. The exit status is 1 after any surprise."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.audit.apps.corpus import MISTAKES, SOUND


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.audit.apps", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only names that match this")
    parser.add_argument("--quick", action="store_true", help="only the variations that matter most")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each app and its report")
    options, for_the_audit = parser.parse_known_args()

    surprises = 0
    with tempfile.TemporaryDirectory() as scratch:
        for apps, outcome in ((SOUND, "sound designs pass"), (MISTAKES, "mistakes are found")):
            chosen, right = [app for app in apps if re.search(options.pattern, app.name)], 0
            for app in chosen:
                folder = Path(options.keep or scratch, app.name)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                report = app.audit(folder, *for_the_audit, *(app.few_runs if options.quick else []))
                surprise = app.surprise(report)
                right += not surprise
                print(f"{app} ({report['seconds']:.0f} s): {surprise or 'ok'}", flush=True)
            surprises += len(chosen) - right
            print(f"{right} of {len(chosen)} {outcome}.\n")
    return int(bool(surprises))


sys.exit(main())
