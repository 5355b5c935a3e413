"""From bytes to a well-formed body: headers, JSON and schema."""

from collections.abc import Iterator
from typing import Any

import orjson
from pydantic_core import ErrorDetails, SchemaValidator, ValidationError

from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.headers import NEW_VERSION, OLD_VERSION, ApiHeaders, beta_may_exist
from ptc_emulator.wire.schema.bodies import BODY_FIELDS
from ptc_emulator.wire.schema.parts import HIDDEN_LABELS

MAX_DEPTH = 200
_ORJSON_WRITE_DEPTH = 255

_FIELD_RANKS = {name: rank for rank, name in enumerate(BODY_FIELDS)}
_JSON_WORDING = {
    "list_type": "Input should be a valid array",
    "dict_type": "Input should be an object",
    "model_attributes_type": "Input should be an object",
}
_BETA_FIELDS = {
    "thread": "message-threads-",
    "mcp_servers": "mcp-client-",
    "resumption": "resumption-",
}


def header_violations(headers: ApiHeaders) -> Iterator[Violation]:
    if not headers.version:
        yield Violation("version-required")
    elif headers.version not in (OLD_VERSION, NEW_VERSION):
        yield Violation("version-unknown", version=headers.version)
    if unknown := sorted(name for name in headers.betas if not beta_may_exist(name)):
        yield Violation("beta-unknown", names=", ".join(f"`{name}`" for name in unknown))


def parse_json(raw: bytes) -> Any:
    """The real API's messages for bad JSON are orjson's, lone surrogates included."""
    try:
        value = padded = orjson.loads(raw)
        # orjson's own limit on writing is the quickest way to measure depth.
        for _ in range(_ORJSON_WRITE_DEPTH - MAX_DEPTH):
            padded = [padded]
        orjson.dumps(padded)
    except orjson.JSONDecodeError as error:
        raise RuleError(Violation("json-invalid", reason=error)) from None
    except orjson.JSONEncodeError:
        reason = f"nested deeper than ptc-emulator's limit of {MAX_DEPTH} levels"
        raise RuleError(Violation("json-invalid", reason=reason)) from None
    return value


def schema_violations(
    body: Any, validator: SchemaValidator, *, any_fields: bool
) -> list[Violation]:
    try:
        validator.validate_python(body)
    except ValidationError as invalid:
        # "Not a string" says nothing about a value that was meant for the union's other arm.
        errors = [error for error in invalid.errors() if error["loc"][-1:] != HIDDEN_LABELS[:1]]
        if any_fields:
            errors = [error for error in errors if error["type"] != "extra_forbidden"]
        errors.sort(key=lambda error: _FIELD_RANKS.get(str(*error["loc"][:1]), len(_FIELD_RANKS)))
        return [_violation_for(error) for error in errors]
    return []


def beta_violations(body: Json, headers: ApiHeaders) -> Iterator[Violation]:
    for field, beta in _BETA_FIELDS.items():
        if body.get(field) and not headers.has_beta(beta):
            yield Violation("beta-required", path=field)
    thinking = body.get("thinking", {})
    if thinking.get("block_binding") and not headers.has_beta("thinking-binding-controls-"):
        yield Violation("beta-required", path=f"thinking.{thinking['type']}.block_binding")


def _violation_for(error: ErrorDetails) -> Violation:
    parts = [str(part) for part in error["loc"] if part not in HIDDEN_LABELS]
    if parts[:1] == ["messages"]:
        del parts[2:3]  # The role, which picked the schema.
    path = ".".join(parts) or "body"
    context = error.get("ctx", {})
    tag_field = context.get("discriminator", "").strip("'")
    match error["type"]:
        case "missing":
            return Violation("field-required", path=path)
        case "extra_forbidden":
            return Violation("field-unknown", path=path)
        case "union_tag_not_found":
            return Violation("field-required", path=f"{path}.{tag_field}")
        case "union_tag_invalid" if tag_field == "role":
            return Violation("role-unknown", role=context["tag"])
    reason = _JSON_WORDING.get(error["type"], error["msg"]).replace("tool_type()", "'type'")
    return Violation("field-invalid", path=path, reason=reason)
