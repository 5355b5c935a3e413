"""The last step of a CI job whose emulator is a service: fail unless the verdict is good."""

import os
import sys

from ptc_emulator import Emulator

with Emulator(os.environ["ANTHROPIC_BASE_URL"]) as emulator:
    verdict = emulator.verify(everywhere=True)
if not verdict.requests:
    sys.exit("No request reached the emulator.")
if not verdict.ok:
    sys.exit("\n".join(map(str, verdict.problems)))
print(f"{verdict.requests} requests, no problems.")
