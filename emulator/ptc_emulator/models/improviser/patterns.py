"""Strings that a regular expression is likely to match. The caller checks them."""

import importlib
import re
import string
import warnings
from collections.abc import Iterator
from typing import Any

# The standard library's parser has had this name, and no stubs, since 3.11.
_parser: Any = importlib.import_module("re._parser")

_LONGEST = 2000
_ALPHABET = string.ascii_letters + "1234567890" + string.punctuation + " "
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}


def strings_like(pattern: str, shortest: int, count: int) -> Iterator[str]:
    # JavaScript's spellings of a letter and of a named group, which Python lacks.
    pattern = re.sub(r"\(\?<(?=\w)", "(?P<", pattern.replace(r"\p{L}", r"\w"))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(pattern)
    except (re.error, OverflowError, RecursionError):
        return
    for repeats in dict.fromkeys((3, 1, 0, shortest, *range(min(shortest, 40)))):
        for variant in range(count):
            yield _spell(tree, repeats, variant)


def _spell(tree: Any, repeats: int, variant: int) -> str:
    text = ""
    for operation, argument in tree:
        match operation.name:
            case "LITERAL":
                text += chr(argument)
            case "ANY":
                text += _ALPHABET[variant % len(_ALPHABET)]
            case "NOT_LITERAL":
                text += _ALPHABET.replace(chr(argument), "")[variant % len(string.ascii_letters)]
            case "IN":
                text += _member(argument, variant)
            case "BRANCH":
                text += _spell(argument[1][variant % len(argument[1])], repeats, variant)
            case "SUBPATTERN":
                text += _spell(argument[-1], repeats, variant)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = argument
                piece = _spell(body, repeats, variant)
                text += piece * min(max(least, repeats), most, _LONGEST // max(len(piece), 1))
    return text[:_LONGEST]


def _member(items: list[tuple[Any, Any]], variant: int) -> str:
    """A character of a class such as `[^a-z_]`."""
    negated, named, pieces = False, "", ""
    for operation, argument in items:
        if operation.name == "NEGATE":
            negated = True
        elif operation.name == "CATEGORY":
            pieces += _CATEGORIES[argument.name]
        else:
            low, high = argument if operation.name == "RANGE" else (argument, argument)
            named += chr(low)
            pieces += f"{re.escape(chr(low))}-{re.escape(chr(high))}"
    members = re.findall(f"[{'^' * negated}{pieces}]", _ALPHABET + named)
    return str(members[variant % len(members)]) if members else ""
