"""Imports run one way: the emulator uses the sandbox, which uses the runtime's protocol."""

import ast
import sys

import pytest

from tests.support.commands import ROOT

WEB_AND_API = ("anthropic", "fastapi", "httpx2", "pydantic", "starlette", "uvicorn")


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def runtime_may_import(name):
    return within(name, "ptc_runtime", *sys.stdlib_module_names)


def sandbox_may_import(name):
    forbidden = within(name, "ptc_emulator", "ptc_runtime", "tests", *WEB_AND_API)
    return not forbidden or within(name, "ptc_runtime.protocol")


def emulator_may_import(name):
    return not within(name, "ptc_runtime", "tests", "benchmarks")


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "may_import"),
    [
        ("runtime_image", runtime_may_import),
        ("sandbox", sandbox_may_import),
        ("emulator", emulator_may_import),
    ],
)
def test_import_directions(folder, may_import):
    found = [(file, name) for file in (ROOT / folder).rglob("*.py") for name in imports_in(file)]
    assert found
    assert [f"{file}: {name}" for file, name in found if not may_import(name)] == []
