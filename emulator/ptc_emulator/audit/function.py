"""An agent that is a function in this process, which spares it a new interpreter for each run."""

import io
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass

from ptc_emulator.audit.command import quoted
from ptc_emulator.audit.runs import Change, Ending, Run, arrange, observe
from ptc_emulator.audit.watchdog import Limits, Stopped, watching_this_thread
from ptc_emulator.testkit.emulator import Emulator


@dataclass
class FunctionAgent:
    emulator: Emulator
    function: Callable[[], object]
    arguments: Sequence[str] = ()  # With which `ptc-emulator audit` would run the same agent.
    is_test: bool = False

    def run(self, change: Change | None, limits: Limits) -> Run:
        self.emulator.reset()
        arrange(self.emulator, change, made_up=True)
        stdout, stderr, status, began = io.StringIO(), io.StringIO(), 1, time.monotonic()
        with (
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            suppress(Stopped),
            watching_this_thread(self.emulator, limits) as watchdog,
        ):
            try:
                self.function()
                status = 0
            except Exception:
                traceback.print_exc()
        seconds = time.monotonic() - began
        ending = Ending(
            status, stdout.getvalue(), stderr.getvalue(), watchdog.overrun, seconds=seconds
        )
        return observe(self.emulator, ending)

    def command_for(self, run_id: str) -> str:
        return quoted(["ptc-emulator", "audit", "--only", run_id, *self.arguments])
