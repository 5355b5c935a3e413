"""Rules about `tools` alone. Their verdict is cached with the toolbox."""

import re
from collections.abc import Iterator
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jsonschema_rs

from ptc_emulator.conversation.toolbox import Tool, Toolbox, member_settings
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.wire import client_tools, server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.json_schema import BAD_SCHEMA, validator_for

MAX_DEFERRED_TOOLS = 10_000
_STRICT_TOOLS, _STRICT_OPTIONALS, _STRICT_UNIONS = 20, 24, 16

_UNSUPPORTED_REGEX = re.compile(r"\(\?<?[=!]|(?<!\\)\\[1-9bB]")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS_OR_LISTS = (
    "items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not",
)  # fmt: skip


def toolbox_violations(toolbox: Toolbox) -> Iterator[Violation]:
    for index, definition in enumerate(toolbox.definitions):
        tool_type = definition.get("type") or "custom"
        yield from _definition_violations(f"tools.{index}.{tool_type}", tool_type, definition)
    yield from _name_violations(toolbox)
    yield from _strict_limit_violations(toolbox)
    deferred = sum(tool.deferred for tool in toolbox.declared)
    if deferred and deferred == len(toolbox.declared) and not toolbox.mcp_toolsets:
        yield Violation("tools-all-deferred")
    if deferred > MAX_DEFERRED_TOOLS:
        yield Violation("tools-too-many-deferred", count=deferred)


def _definition_violations(path: str, tool_type: str, definition: Json) -> Iterator[Violation]:
    if definition.get("defer_loading") and definition.get("cache_control"):
        yield Violation("tool-deferred-cached", name=definition["name"])
    for_code = bool(set(definition.get("allowed_callers", ())) - {server_tools.DIRECT})
    if for_code and definition.get("strict"):
        yield Violation("ptc-strict", path=path)
    if tool_type == "custom":
        yield from _schema_violations(path, Tool(definition), for_code)
    elif tool_type in client_tools.TOOLSET_MEMBERS:
        yield from _toolset_violations(path, definition)
    elif tool_type.startswith("web_"):
        yield from _web_violations(path, definition)


def _schema_violations(path: str, tool: Tool, for_code: bool) -> Iterator[Violation]:
    if not _metaschema().is_valid(tool.schema):
        yield Violation("tool-schema-invalid", path=path)
        return
    if tool.schema.keys() & {"oneOf", "allOf", "anyOf"}:
        yield Violation("tool-schema-combinator", path=path)
    if for_code and _is_recursive(tool.schema):
        yield Violation("ptc-recursive-schema", path=path)
    if tool.definition.get("strict"):
        for _, schema in _subschemas(tool.schema):
            if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
                yield Violation("strict-open-object", path=path)
            if _UNSUPPORTED_REGEX.search(str(schema.get("pattern", ""))):
                yield Violation("strict-regex", pattern=schema["pattern"])
    if tool.examples:
        yield from _example_violations(path, tool)


def _example_violations(path: str, tool: Tool) -> Iterator[Violation]:
    try:
        validator = validator_for(tool.schema)
    except BAD_SCHEMA:
        return  # A remote or dangling `$ref`: there is nothing to judge the examples by.
    for index, example in enumerate(tool.examples):
        if error := next(validator.iter_errors(example), None):
            yield Violation("tool-example-invalid", path=path, index=index, reason=error.message)


def _toolset_violations(path: str, toolset: Json) -> Iterator[Violation]:
    members = [
        member_settings(toolset, name) for name in client_tools.TOOLSET_MEMBERS[toolset["type"]]
    ]
    deferrals = {member["defer_loading"] for member in members if member["enabled"]}
    if not deferrals:
        yield Violation("toolset-invalid", path=path, reason="every member is disabled")
    elif len(deferrals) > 1:
        yield Violation("toolset-invalid", path=path, reason="members differ in defer_loading")


def _web_violations(path: str, definition: Json) -> Iterator[Violation]:
    allowed, blocked = definition.get("allowed_domains"), definition.get("blocked_domains")
    if allowed and blocked:
        yield Violation("web-domain-lists", path=path)
    for domain in allowed or blocked or ():
        if not re.fullmatch(r"[^\s/*]+(/\S*)?", domain) or "://" in domain:
            yield Violation("web-domain-malformed", path=path, domain=domain)
    country = (definition.get("user_location") or {}).get("country")
    if country is not None and not re.fullmatch("[A-Za-z]{2}", country):
        yield Violation("web-country", path=path, country=country)


def _name_violations(toolbox: Toolbox) -> Iterator[Violation]:
    names = [
        definition.get("name") or client_tools.toolset_name(definition["type"])
        for definition in toolbox.definitions
        if definition.get("type") != "mcp_toolset"
    ]
    if len(set(names)) < len(names):
        yield Violation("tool-names-unique")
    if toolbox.code_callable:
        code_tool = toolbox.by_name[server_tools.PYTHON]
        filtering = any(
            server_tools.filters_dynamically(tool.type) for tool in toolbox.code_callable
        )
        too_old = (
            filtering
            and code_tool.type < server_tools.PERSISTENT_CODE
            and server_tools.PYTHON in names
        )
        if too_old or not code_tool.runs_on_server:
            yield Violation("tool-injection-conflict")


def _strict_limit_violations(toolbox: Toolbox) -> Iterator[Violation]:
    strict = [tool for tool in toolbox.declared if tool.definition.get("strict")]
    optionals = unions = 0
    for tool in strict:
        if not _metaschema().is_valid(tool.schema):
            continue
        for _, schema in _subschemas(tool.schema):
            for name, member in schema.get("properties", {}).items():
                optionals += name not in schema.get("required", ())
                if isinstance(member, dict):
                    unions += "anyOf" in member or isinstance(member.get("type"), list)
    if len(strict) > _STRICT_TOOLS or optionals > _STRICT_OPTIONALS or unions > _STRICT_UNIONS:
        yield Violation("strict-too-complex")


def _is_recursive(root: Json) -> bool:
    """Whether following children and `$ref`s from the root ever leads back."""
    leads_to: dict[str, list[str]] = {}
    schemas = dict(_subschemas(root))
    waiting = ["#"]
    while waiting:
        pointer = waiting.pop()
        if pointer in leads_to or pointer not in schemas:
            continue
        leads_to[pointer] = [
            f"{pointer}/{step}"
            for step, _ in _children(schemas[pointer])
            if not step.startswith(("$defs/", "definitions/"))
        ]
        if "$ref" in schemas[pointer]:
            leads_to[pointer].append(str(schemas[pointer]["$ref"]))
        waiting += leads_to[pointer]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError:
        return True
    return False


def _subschemas(schema: Json, pointer: str = "#") -> Iterator[tuple[str, Json]]:
    yield pointer, schema
    for step, child in _children(schema):
        yield from _subschemas(child, f"{pointer}/{step}")


def _children(schema: Json) -> list[tuple[str, Json]]:
    children: list[tuple[str, Any]] = []
    for keyword, value in schema.items():
        if keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            children += [(f"{keyword}/{name}", child) for name, child in value.items()]
        elif keyword in _SCHEMAS_OR_LISTS and isinstance(value, list):
            children += [(f"{keyword}/{index}", child) for index, child in enumerate(value)]
        elif keyword in _SCHEMAS_OR_LISTS:
            children.append((keyword, value))
    return [(step, child) for step, child in children if isinstance(child, dict)]


@cache
def _metaschema() -> jsonschema_rs.Draft202012Validator:
    """Always draft 2020-12, whatever a schema's own `$schema` says."""
    draft = {"$ref": "https://json-schema.org/draft/2020-12/schema"}
    return validator_for(draft)
