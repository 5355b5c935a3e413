"""What code appears to import, judged by its text. A wrong guess costs time, and nothing else."""

import re
from collections.abc import Iterator

from ptc_runtime.libraries import MODULES
from ptc_runtime.pins import PINS

_STATEMENT = re.compile(
    r"""(?:^|[;"'])[ \t]*(?:from[ ]+([\w.]+)[ ]+)?import[ ]+([\w., ]*)""", re.MULTILINE | re.ASCII
)
_BUILT_ON_NUMPY = {"matplotlib", "pandas", "scipy", "seaborn", "sklearn", "statsmodels"}
_WORTH_PRELOADING = {*_BUILT_ON_NUMPY, "numpy", "openpyxl", "pyarrow", "sympy"}
_AFFECTS_IMPORTS = re.compile(r"environ|putenv|chdir|matplotlibrc|sys\.(?:path|modules)")
_PANDAS_PLOT = re.compile(r"\.(?:plot|hist|boxplot)\b")


def libraries_in(code: str) -> set[str]:
    return {MODULES.get(_top(module), "") for module in _modules(code)} & PINS.keys()


def modules_to_preload(code: str) -> list[str]:
    """The slow imports of a cell, and no others: code could pass by relying on those."""
    if "import" not in code:
        return []
    untouched = _AFFECTS_IMPORTS.split(code, maxsplit=1)[0]
    modules = {module for module in _modules(untouched) if _top(module) in _WORTH_PRELOADING}
    if "pandas" in modules and _PANDAS_PLOT.search(code):
        if "matplotlib" not in code:
            modules.add("matplotlib.pyplot")
        if "matplotlib.pyplot" in modules:
            modules.add("pandas.plotting._matplotlib")
    # Leaving out what the others import anyway lets more cells share one template.
    implied = {_top(module) for module in modules if "." in module}
    if _BUILT_ON_NUMPY.intersection(map(_top, modules)):
        implied.add("numpy")
    return sorted(modules - implied)


def _modules(code: str) -> Iterator[str]:
    for package, listing in _STATEMENT.findall(code) if "import" in code else ():
        names = [words[0] for item in listing.split(",") if (words := item.split())]
        if not package:
            yield from names
            continue
        yield package
        if "." not in package:  # As in `from scipy import stats`.
            yield from (f"{package}.{name}" for name in names if name.islower())


def _top(module: str) -> str:
    return module.partition(".")[0]
