"""Rules about `cache_control` markers, which the API reads in the order tools, system, messages."""

from collections.abc import Iterator

from ptc_emulator.conversation.request import Request
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.wire.blocks import Json, blocks_of

_MAX_MARKERS = 4


def cache_violations(request: Request) -> Iterator[Violation]:
    markers = list(_markers(request))
    if len(markers) > _MAX_MARKERS:
        yield Violation("cache-markers", count=len(markers))
    seen_short = False
    for path, marker in markers:
        if seen_short and _ttl(marker) == "1h":
            yield Violation("cache-ttl-order", path=f"{path}cache_control")
        seen_short |= _ttl(marker) == "5m"
    automatic, messages = request.body.get("cache_control"), request.body["messages"]
    if automatic and messages:
        for block in blocks_of(messages[-1].get("content"))[-1:]:
            if _ttl(block.get("cache_control") or automatic) != _ttl(automatic):
                yield Violation("cache-ttl-order/automatic")


def _markers(request: Request) -> Iterator[tuple[str, Json]]:
    """Each marker, after the start of its path."""
    toolbox = request.declared_toolbox
    tools = toolbox.definitions if toolbox.cache_markers else []
    for field, parts in (("tools", tools), ("system", request.system)):
        for index, part in enumerate(parts):
            if part.get("cache_control"):
                yield f"{field}.{index}.", part["cache_control"]
    for path, marker in request.transcript.cache_markers:
        yield f"{path}.", marker
    if request.body.get("cache_control"):
        yield "", request.body["cache_control"]


def _ttl(marker: Json) -> str:
    return str(marker.get("ttl", "5m"))
