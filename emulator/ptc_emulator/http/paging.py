"""The API's two styles of paging: by a token, and by the id of a neighbour."""

from collections.abc import Callable
from typing import Annotated, Protocol, TypeVar

from fastapi import Query

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError

Limit = Annotated[int, Query(ge=1, le=1000)]
PageToken = Annotated[str | None, Query(pattern=r"^page_-?[0-9]{1,18}$")]


class _Numbered(Protocol):
    @property
    def serial(self) -> int: ...


T = TypeVar("T", bound=_Numbered)


def page_by_serial(
    items: list[T], limit: int, token: str | None, describe: Callable[[T], Json]
) -> Json:
    """`items` are newest first. The token is a serial, so that deleting while paging skips none."""
    if token:
        items = [item for item in items if item.serial <= int(token.removeprefix("page_"))]
    return {
        "data": list(map(describe, items[:limit])),
        "next_page": f"page_{items[limit].serial}" if len(items) > limit else None,
    }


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
