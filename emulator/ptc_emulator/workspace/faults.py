"""The faults that are waiting to strike in a workspace."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ptc_emulator.scripts.format import Script
from ptc_emulator.variations.faults import Fault
from ptc_emulator.wire.errors import ApiError, UsageError

MAX_QUEUED_FAULTS = 10_000


@dataclass
class _Queued:
    fault: Fault
    remaining: int


class Faults:
    def __init__(self) -> None:
        self._queue: list[_Queued] = []
        self._fired_by_step = Counter[tuple[int, int]]()

    def add(self, faults: list[Fault]) -> None:
        if len(self._queue) + len(faults) > MAX_QUEUED_FAULTS:
            raise UsageError(f"at most {MAX_QUEUED_FAULTS} faults can wait; use `times`.")
        self._queue += [_Queued(fault, fault.times) for fault in faults]

    def take_queued(self, types: Collection[str]) -> Fault | None:
        for queued in self._queue:
            if queued.fault.type in types:
                queued.remaining -= 1
                if not queued.remaining:
                    self._queue = [other for other in self._queue if other is not queued]
                return queued.fault
        return None

    def take_from_step(
        self, types: Collection[str], script: Script | None, step: int
    ) -> Fault | None:
        if not script or step >= len(script.steps):
            return None
        fault, key = script.steps[step].fault, (script.identity, step)
        if not fault or fault.type not in types or self._fired_by_step[key] >= fault.times:
            return None
        self._fired_by_step[key] += 1
        return fault


def error_for(fault: Fault) -> ApiError:
    seconds = fault.retry_after
    # SDKs read `retry-after: 0` as "back off as usual", and prefer `retry-after-ms`.
    wait = {
        "retry-after": str(math.ceil(seconds)),
        "retry-after-ms": f"{max(seconds * 1000, 1):.0f}",
    }
    match fault.type:
        case "rate_limit":
            message = "This request would exceed your organization's rate limit. Try again later."
            spent = {"anthropic-ratelimit-requests-remaining": "0"}
            return ApiError(429, message, headers=wait | spent)
        case "api_error":
            return ApiError(500, "Internal server error", headers=wait)
        case "thread_unsupported":
            details = {"error_code": "thread_unsupported_request", "unsupported": ["hipaa"]}
            return ApiError(400, "Threads do not support this request.", details=details)
        case _:
            return ApiError(529, "Overloaded", headers=wait)
