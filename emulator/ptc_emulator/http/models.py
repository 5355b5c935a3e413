"""`/v1/models`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ptc_emulator.conversation.context import CLEAR_THINKING, CLEAR_TOOL_USES, COMPACT
from ptc_emulator.http.context import ApiWorkspace, emulation_of
from ptc_emulator.http.paging import page_by_id
from ptc_emulator.http.responses import json_response
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.model_table import (
    EFFORTS,
    KNOWN_MODELS,
    THINKING_TYPES,
    ModelInfo,
    model_exists,
    model_info,
)

_EPOCH = "1970-01-01T00:00:00Z"

router = APIRouter(prefix="/v1/models")


@router.get("")
async def list_models(
    request: Request,
    _: ApiWorkspace,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    after_id: str | None = None,
    before_id: str | None = None,
) -> Response:
    models = [_describe(model) for model in KNOWN_MODELS.values()]
    return json_response(request, page_by_id(models, limit, after_id, before_id))


@router.get("/{name}")
async def get_model(request: Request, _: ApiWorkspace, name: str) -> Response:
    if not model_exists(name):
        emulation_of(request).rules.refuse("model-unknown", model=name)
    return json_response(request, _describe(model_info(name)))


def _describe(model: ModelInfo) -> Json:
    """A model as the API lists it. A date that the emulator does not know is the epoch."""
    yes, no = {"supported": True}, {"supported": False}
    compacts = {"supported": model.compaction}
    thinking = {kind: {"supported": kind in model.thinking_types} for kind in THINKING_TYPES}
    efforts = {level: {"supported": level in model.efforts} for level in EFFORTS}
    return {
        "type": "model",
        "id": model.id,
        "display_name": f"Claude {model.name}" if model.name else model.id,
        "created_at": _EPOCH,
        "lifecycle": "deprecated" if model.retires_on else "active",
        "line": model.line,
        "deprecated_at": model.retires_on and _EPOCH,
        "retires_at": model.retires_on and f"{model.retires_on}T00:00:00Z",
        "max_input_tokens": model.context_window,
        "max_tokens": model.max_output,
        "capabilities": {
            **dict.fromkeys(("citations", "image_input", "pdf_input", "structured_outputs"), yes),
            **dict.fromkeys(("async_tools", "batch"), no),
            "context_management": yes
            | {CLEAR_THINKING: yes, CLEAR_TOOL_USES: yes, COMPACT: compacts},
            "compaction": compacts | {"summarize": compacts},
            "code_execution": {"supported": model.programmatic_calls},
            "effort": {"supported": bool(model.efforts), **efforts},
            "server_tools": yes | {"code_execution": yes, "web_search": yes},
            "thinking": yes | {"types": thinking},
        },
    }
