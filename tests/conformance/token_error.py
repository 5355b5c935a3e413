"""How far the emulator's input tokens are from the real API's, wherever a recording shows them."""

from ptc_emulator.wire.blocks import is_server_result
from tests.conformance.recordings import message_in

INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def first_pass_tokens(response):
    """None for an error, a re-pause, or a JSON response, which sums them, of several passes."""
    if "events" in response:
        usage = response["events"][0].get("message", {}).get("usage", {})
    elif any(map(is_server_result, response["body"].get("content", ()))):
        return None
    else:
        usage = response["body"].get("usage", response["body"])
    return _total(usage)


def all_pass_tokens(response):
    return _total(message["usage"]) if (message := message_in(response)) else None


def token_errors(replay, measure=first_pass_tokens):
    """The relative error for each request that was itself recorded."""
    return [
        measure(emulated) / real - 1
        for request, recorded, emulated in replay.pairs
        if request and (real := measure(recorded))
    ]


def _total(usage):
    return sum(usage.get(name) or 0 for name in INPUT_COUNTS) or None
