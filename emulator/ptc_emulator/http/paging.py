"""The API's older style of paging, by the id of a neighbour."""

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError


def page_by_id(items: list[Json], limit: int, after_id: str | None, before_id: str | None) -> Json:
    positions = {item["id"]: position for position, item in enumerate(items)}
    if (cursor := before_id or after_id) and cursor not in positions:
        raise ApiError(404, f"Not found: {cursor}")
    if before_id:
        candidates = items[: positions[before_id]]
        page = candidates[-limit:]
    else:
        candidates = items[positions[after_id] + 1 :] if after_id else items
        page = candidates[:limit]
    return {
        "data": page,
        "has_more": len(candidates) > limit,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
    }
