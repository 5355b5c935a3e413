"""The schemas of strict tools and of the output format."""

from tests.rules.cases import OURS, case, text
from tests.support.agents import assistant, direct_tool, user

STRING = {"type": "string"}
NULLABLE = {"type": ["string", "null"]}
OPEN = "For 'object' type, 'additionalProperties"
CITABLE = {"type": "search_result", "source": "a", "title": "A", "content": [text("So.")]}


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def many(count, schema, *, required=False):
    names = [f"p{index}" for index in range(count)]
    return closed(**dict.fromkeys(names, schema)) | {"required": names if required else []}


def strict(schema, name="ask"):
    return direct_tool(name, input_schema=schema, strict=True)


def output(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def in_both_places(rule, message, schema):
    """`{path}` stands for where the schema is."""
    for path, body in [
        ("tools.0.custom", {"tools": [strict(schema)]}),
        ("output_config.format.schema", output(schema)),
    ]:
        yield case(rule, message.replace("{path}", path), **body)


# A rule, its message after the path, and the schema of a property that breaks it.
PROPERTIES = [
    ("strict-open-object", f"{OPEN}' must be explicitly set to false", {"type": "object"}),
    (
        "strict-open-object/value",
        f"{OPEN}: object' is not supported. Please set 'additionalProperties' to false",
        {"type": "object", "additionalProperties": STRING},
    ),
    (
        "strict-keyword",
        "For 'integer' type, property 'minimum' is not supported",
        {"anyOf": [{"type": "integer", "minimum": 0}]},
    ),
    (
        "strict-keyword",
        "For 'array' type, property 'maxItems' is not supported",
        {"type": "array", "items": STRING, "maxItems": 3},
    ),
    (
        "strict-keyword/several",
        "For 'number' type, properties maximum, minimum are not supported",
        {"type": "number", "minimum": 0, "maximum": 1},
    ),
    (
        "strict-keyword/min-items",
        "For 'array' type, 'minItems' values other than 0 or 1 are not supported (got: [2, 5])",
        {"type": "array", "items": STRING, "minItems": 2},
    ),
    (
        "strict-keyword/format",
        "For 'string' type, format 'color' is not supported",
        STRING | {"format": "color"},
    ),
    ("strict-keyword/one-of", "Schema type 'oneOf' is not supported", {"oneOf": [STRING]}),
    ("strict-keyword/not", "Schema keyword 'not' is not supported", {"not": STRING}),
    ("strict-keyword/remote", "external $ref 'urn:a' is not supported" + OURS, {"$ref": "urn:a"}),
    (
        "strict-keyword/dangling",
        "Invalid schema: Reference to non-existent definition: #/$defs/A",
        {"$ref": "#/$defs/A"},
    ),
    (
        "strict-untyped",
        "Invalid schema: Schema type is missing for schema: {'title': 'Any'}",
        {"title": "Any"},
    ),
    ("strict-untyped/empty", "Empty schema ({}) that accepts any JSON value is not <more>", {}),
    ("strict-untyped/boolean", "For 'object' type, property 'properties' is not supported", True),
    (
        "strict-enum",
        "Invalid schema: Enum value 'a' does not match declared type '['string', 'null']'",
        NULLABLE | {"enum": ["a", None]},
    ),
    ("strict-enum/complex", "an enum may hold only <more>", {"enum": [[1]]}),
]
A_AND_B = {"A": closed(b={"$ref": "#/$defs/B"}), "B": closed(a={"$ref": "#/$defs/A"})}
SCHEMAS = [
    *((rule, "{path}: " + message, closed(a=schema)) for rule, message, schema in PROPERTIES),
    (
        "strict-regex",
        "Unsupported regex feature in pattern field: a(?=b)",
        closed(a=STRING | {"pattern": "a(?=b)"}),
    ),
    (
        "strict-recursive",
        "{path}: Invalid schema: Circular reference detected in schema definitions: A -> B -> A. "
        "Self-referencing or mutually-referencing definitions are not supported.",
        closed(a={"$ref": "#/$defs/A"}) | {"$defs": A_AND_B},
    ),
    (
        "strict-too-complex/optionals",
        "Schemas contains too many optional parameters (30), <more>",
        many(30, STRING),
    ),
    (
        "strict-too-complex/unions",
        "Schemas contains too many parameters with union types (17 parameters <more>",
        many(17, NULLABLE, required=True),
    ),
    ("strict-too-complex/one-object", "Schema is too complex for <more>", many(24, STRING)),
]

CASES = [
    *(each for row in SCHEMAS for each in in_both_places(*row)),
    case(
        "strict-too-complex",
        "Too many strict tools (21). The maximum number of strict tools supported is 20. Try "
        "reducing the number of tools marked as strict.",
        tools=[strict(closed(), f"t{index}") for index in range(21)],
    ),
    case(
        "strict-too-complex/optionals",
        "Schemas contains too many optional parameters (25), <more>",
        tools=[strict(many(13, STRING))],
        **output(many(12, STRING)),
    ),
    case(
        "format-schema-invalid",
        "output_config.format.schema: not a valid JSON Schema" + OURS,
        **output({"type": "text"}),
    ),
    case(
        "format-with-citations",
        "Citations cannot be enabled when output format is set. <more>",
        messages=[user([CITABLE | {"citations": {"enabled": True}}])],
        **output(closed()),
    ),
    case(
        "format-with-prefill",
        "Your API request included an `assistant` message in the final position, <more>",
        model="claude-haiku-4-5",
        messages=[user("Go."), assistant("{")],
        **output(closed()),
    ),
]

ACCEPTED = {
    "twenty strict tools": {"tools": [strict(closed(), f"t{index}") for index in range(20)]},
    "24 optional properties in two tools": {
        "tools": [strict(many(12, STRING), name) for name in "ab"]
    },
    "unions inside definitions": {
        "tools": [
            strict(
                closed(a={"$ref": "#/$defs/A"})
                | {"$defs": {"A": many(17, NULLABLE, required=True)}}
            )
        ]
    },
    "a property that is named like a keyword": {
        "tools": [strict(closed(minimum=STRING, oneOf=STRING))]
    },
    "an escaped backslash in a pattern": {
        "tools": [strict(closed(a=STRING | {"pattern": r"\\b"}))]
    },
    "bounds in a tool that is not strict": {
        "tools": [direct_tool(input_schema=closed(a={"type": "integer", "minimum": 0}))]
    },
}
