"""JSON Schema validators that never fetch what a `$ref` names."""

from typing import Any

import jsonschema_rs

BAD_SCHEMA = (ValueError, jsonschema_rs.ReferencingError)
"""What building a validator raises for an invalid schema, or a remote or dangling `$ref`."""


def validator_for(schema: Any, **options: Any) -> jsonschema_rs.Draft202012Validator:
    """Always for draft 2020-12, whatever the schema's own `$schema` says."""
    return jsonschema_rs.Draft202012Validator(schema, retriever=never_fetch, **options)


def never_fetch(uri: str) -> Any:
    raise LookupError(uri)
