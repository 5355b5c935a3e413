"""Makes `multiprocessing` work in a cell, whichever way it starts its children.

A child that is spawned, not forked, finds the cell's functions by running the main file again. That
fails for a cell with top-level `await`, and misses what earlier cells defined. So such a child is
given a file of its own.
"""

import ast
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_MAIN = """\
for _statement in {statements!r}:
    try:
        exec(_statement)
    except Exception:  # It awaits, or needs what was left out.
        pass
exec(compile({script!r}, {file!r}, "exec"))
"""


def install(cells: Sequence[str]) -> None:
    """`cells` is the code of each cell so far, and grows."""

    def fork_by_default(module: ModuleType) -> None:  # As the real container's Python 3.11 does.
        module.context._default_context._default_context = module.get_context("fork")

    def give_children_a_main(module: ModuleType) -> None:
        original = module.get_preparation_data

        def get_preparation_data(name: str) -> dict[str, Any]:
            data: dict[str, Any] = original(name)
            if file := data.get("init_main_from_path"):
                data["init_main_from_path"] = _write_main(Path(file), cells)
            return data

        vars(module).update(get_preparation_data=get_preparation_data)

    hooks: dict[str, Callable[[ModuleType], None]] = {
        "multiprocessing": fork_by_default,
        "multiprocessing.spawn": give_children_a_main,
    }
    for name in [name for name in hooks if name in sys.modules]:
        hooks.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(hooks))


class _AfterImport:
    """Adapts a module as it is imported, which spares the cells that never import it."""

    def __init__(self, hooks: dict[str, Callable[[ModuleType], None]]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name not in self._hooks or not (spec := PathFinder.find_spec(name, path)):
            return None
        assert spec.loader
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            self._hooks[name](module)

        vars(spec.loader).update(exec_module=exec_module)
        return spec


def _write_main(file: Path, cells: Sequence[str]) -> str:
    """Earlier cells give their definitions. This one runs again, as far as it can without await."""
    main = file.with_name(f"main{len(cells)}.py")
    if not main.exists():
        *earlier, script = cells
        statements = [text for code in earlier for text in _statements(code, _is_definition)]
        try:
            compile(script, file, "exec")
        except SyntaxError:
            statements += _statements(script, lambda node: True)
            script = ""
        main.write_text(_MAIN.format(file=str(file), statements=statements, script=script))
    return str(main)


def _statements(code: str, wanted: Callable[[ast.stmt], bool]) -> list[str]:
    with suppress(SyntaxError, ValueError):
        body = ast.parse(code).body
        future = [node for node in body if getattr(node, "module", None) == "__future__"]
        return [ast.unparse(ast.Module([*future, node], [])) for node in body if wanted(node)]
    return []


def _is_definition(node: ast.stmt) -> bool:
    """An assignment counts unless it calls something, such as `open`, that must not be repeated."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return not any(isinstance(part, ast.Call) for part in ast.walk(node))
    return isinstance(node, _DEFINITIONS)
