"""The one rule about imports that `.importlinter` can't state."""

import ast
import sys

from tests.support.commands import ROOT


def packages_imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_runtime_needs_only_the_standard_library():
    files = (ROOT / "runtime_image").rglob("*.py")
    imported = {name for file in files for name in packages_imported_by(file)}
    assert imported - sys.stdlib_module_names == {"ptc_runtime"}
