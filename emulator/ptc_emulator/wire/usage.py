"""Token usage, summed over the passes of one response."""

from dataclasses import dataclass, fields, replace
from operator import add, attrgetter

from ptc_emulator.wire.blocks import Json


@dataclass(slots=True)
class Usage:
    input: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0
    thinking: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, _counters(self), _counters(other)))

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write_5m + self.cache_write_1h

    def with_counts(self, counts: Json) -> "Usage":
        """A copy with these counts, which have the API's names."""
        usage = replace(self, **{_BY_API_NAME[name]: count for name, count in counts.items()})
        usage.thinking = min(usage.thinking, usage.output)
        if "cache_creation_input_tokens" in counts:
            usage.cache_write_1h = 0
        return usage

    def totals(self) -> Json:
        """As in `message_delta`."""
        return {
            "input_tokens": self.input,
            "cache_creation_input_tokens": self.cache_write_5m + self.cache_write_1h,
            "cache_read_input_tokens": self.cache_read,
            "output_tokens": self.output,
            "output_tokens_details": {"thinking_tokens": self.thinking},
        }

    def in_full(self) -> Json:
        """As in a message."""
        return {
            **self.totals(),
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.cache_write_5m,
                "ephemeral_1h_input_tokens": self.cache_write_1h,
            },
            "service_tier": "standard",
        }

    def as_iteration(self, kind: str) -> Json:
        """As in `usage.iterations`."""
        entry = {**self.in_full(), "type": kind}
        del entry["output_tokens_details"], entry["service_tier"]
        return entry


_BY_API_NAME = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write_5m",
}
_counters = attrgetter(*(counter.name for counter in fields(Usage)))
