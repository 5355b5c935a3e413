"""`/v1/models`."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ptc_emulator.http.context import ApiWorkspace, emulation_of
from ptc_emulator.http.paging import page_by_id
from ptc_emulator.http.responses import json_response
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.model_table import KNOWN_MODELS, ModelInfo, model_exists, model_info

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
    """What the emulator does not know, such as dates and limits, is the epoch or null."""
    version = ".".join(map(str, model.version))
    yes, no = {"supported": True}, {"supported": False}
    thinking = {
        "adaptive": {"supported": model.adaptive_thinking},
        "enabled": {"supported": model.manual_thinking},
        "between_tools": yes,
        "disabled": yes,
    }
    return {
        "type": "model",
        "id": model.id,
        "display_name": f"Claude {model.line.title()} {version}" if model.line else model.id,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": "active",
        "line": model.line,
        **dict.fromkeys(("deprecated_at", "retires_at", "max_input_tokens", "max_tokens")),
        "capabilities": {
            **dict.fromkeys(("citations", "image_input", "pdf_input", "structured_outputs"), yes),
            **dict.fromkeys(("async_tools", "batch", "context_management"), no),
            "code_execution": {"supported": model.programmatic_calls},
            "effort": yes | dict.fromkeys(("low", "medium", "high", "max"), yes),
            "server_tools": yes | {"code_execution": yes, "web_search": yes},
            "thinking": yes | {"types": thinking},
        },
    }
