"""Whether a test file is sure to use the fixture, told without importing it."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

# With any of these, a test that is collected may not be run by this process.
_OPTIONS = (
    "collectonly", "deselect", "help", "keyword", "lf", "markexpr", "numprocesses", "setupplan",
    "show_fixtures_per_test", "showfixtures", "stepwise",
)  # fmt: skip
_SOURCE = re.compile(
    rb"skip|run=False|__test__|modifyitems|def ptc\b|[\"'](\w+, *)*ptc[\"',]|import .*\bptc\b"
)


def will_use_fixture(config: pytest.Config, file: Path) -> bool:
    """False wherever there is doubt, which only costs the head start."""
    options = config.known_args_namespace
    if "PYTEST_XDIST_WORKER" in os.environ or any(getattr(options, n, None) for n in _OPTIONS):
        return False
    source = file.read_bytes()
    conftests = (folder / "conftest.py" for folder in file.parents)
    if any(map(_SOURCE.search, [source, *(c.read_bytes() for c in conftests if c.is_file())])):
        return False
    arguments = (each.partition("[")[0].partition("::") for each in options.file_or_dir)
    chosen = [name for path, _, name in arguments if Path(path).resolve() == file] or [""]
    return any(
        not name or f"{test}::".startswith(f"{name}::")
        for test in _tests_with_fixture(ast.parse(source).body)
        for name in chosen
    )


def _tests_with_fixture(body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
            yield from (f"{node.name}::{test}" for test in _tests_with_fixture(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = {parameter.arg for parameter in node.args.args}
            if node.name.startswith("test") and "ptc" in parameters:
                yield node.name
