"""What code imports, read from its text before it runs."""

import re
import sys
from collections.abc import Iterator

from ptc_runtime.libraries import MODULES
from ptc_runtime.pins import PINS

_STATEMENT = re.compile(
    r"""(?:^|[;"'])[ \t]*(?:from[ ]+([\w.]+)[ ]+)?import[ ]+([\w., ]*)""", re.MULTILINE | re.ASCII
)
_BUILT_ON_NUMPY = {"matplotlib", "pandas", "scipy", "seaborn", "sklearn", "statsmodels"}
_WORTH_PRELOADING = {*_BUILT_ON_NUMPY, "numpy", "openpyxl", "pyarrow", "sympy"}
# The next statement of a cell that has so far only imported. Agg is the backend anyway.
_OPENING_STATEMENT = re.compile(
    r"""(?: \s | ; | \#[^\n]* | "{3}[^"\\]*"{3} )*+
        (?: (?:from [ ]+ (?P<package>[\w.]+) [ ]+)? import [ ]+ (?P<names>\([\w,\s]*\)|[\w.,* ]+)
          | matplotlib\.use\( ["'](?i:agg)["'] \) )""",
    re.VERBOSE | re.ASCII,
)
_PANDAS_PLOT = re.compile(r"\.(?:plot|hist|boxplot)\b")


def libraries_in(code: str) -> set[str]:
    """A guess at the libraries that code needs. A wrong one costs time, and nothing else."""
    statements = _STATEMENT.findall(code) if "import" in code else ()
    modules = (module for statement in statements for module in _modules(*statement))
    return {MODULES.get(_top(module), "") for module in modules} & PINS.keys()


def modules_to_preload(code: str) -> list[str]:
    """The slow imports with which a cell opens. Nothing of its own runs before them."""
    modules = {module for module in _opening_imports(code) if _top(module) in _WORTH_PRELOADING}
    if {"pandas", "matplotlib.pyplot"} <= modules and _PANDAS_PLOT.search(code):
        modules.add("pandas.plotting._matplotlib")  # Private, and loaded by pandas on first use.
    # Leaving out what the others import anyway lets more cells share one template.
    implied = {_top(module) for module in modules if "." in module}
    if _BUILT_ON_NUMPY.intersection(map(_top, modules)):
        implied.add("numpy")
    return sorted(modules - implied)


def _opening_imports(code: str) -> Iterator[str]:
    position = 0
    while statement := _OPENING_STATEMENT.match(code, position):
        for module in _modules(statement["package"] or "", statement["names"] or ""):
            if _top(module) not in MODULES and _top(module) not in sys.stdlib_module_names:
                return  # A module of the code's own may do anything.
            yield module
        position = statement.end()


def _modules(package: str, listing: str) -> Iterator[str]:
    """Those of `import <listing>`, or of `from <package> import <listing>`."""
    names = [words[0] for item in listing.strip("()").split(",") if (words := item.split())]
    yield from [package] if package else names
    if package and "." not in package:  # As in `from scipy import stats`.
        yield from (f"{package}.{name}" for name in names if name.islower())


def _top(module: str) -> str:
    return module.partition(".")[0]
