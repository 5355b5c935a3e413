"""The libraries and programs of the real container, and where the cache keeps the libraries.

<cache>/<platform>/<name>-<version>/    an unpacked wheel with its bytecode, complete or absent
"""

import os
import sys
from collections.abc import Iterable

from ptc_runtime.pins import PINS

DOCUMENTED = (
    *("pandas", "numpy", "scipy", "scikit-learn", "statsmodels", "sympy", "mpmath"),
    *("matplotlib", "seaborn", "pillow"),
    *("pyarrow", "openpyxl", "xlsxwriter", "xlrd", "python-pptx", "python-docx"),
    *("pypdf", "pdfplumber", "pypdfium2", "pdf2image", "pdfkit", "tabula-py", "reportlab"),
    *("img2pdf", "tqdm", "python-dateutil", "pytz", "joblib"),
)

WITHOUT_WHEELS = {"pycairo": "cairo rlPyCairo"}
"""Documented too, with their modules. Only an image can have them, since they must be compiled."""

MODULES = {
    module: name
    for name, modules in ({name: pin[1] for name, pin in PINS.items()} | WITHOUT_WHEELS).items()
    for module in modules.split()
}
"""The library that provides each top-level module."""

PROGRAMS = {
    **dict.fromkeys(("7z", "7za", "7zr"), "p7zip-full"),
    "bc": "bc",
    "fdfind": "fd-find",
    "rg": "ripgrep",
    "sqlite3": "sqlite3",
    "unrar": "unrar-free",
    "unzip": "unzip",
    # What tabula-py, pdf2image and pdfkit run.
    "java": "default-jre-headless",
    **dict.fromkeys(("pdfinfo", "pdftocairo", "pdftoppm"), "poppler-utils"),
    "wkhtmltopdf": "wkhtmltopdf",
}
"""The Debian package of each program."""

PROGRAM_ALIASES = {"7zip": "7z", "fd": "fdfind", "sqlite": "sqlite3"}

CACHE_MOUNT = "/opt/ptc-libraries"
"""Where a confined sandbox sees the cache."""


def with_dependencies(names: Iterable[str]) -> list[str]:
    """These libraries, followed by all that they import."""
    found = [*dict.fromkeys(names)]
    for name in found:
        found += [other for other in PINS[name][2].split() if other not in found]
    return found


def platform() -> str:
    """What decides which wheels suit this Python, such as `cp311-x86_64-glibc2.36`."""
    try:
        system = (os.confstr("CS_GNU_LIBC_VERSION") or "").replace(" ", "")
    except (OSError, ValueError):
        system = ""
    version = f"{sys.version_info.major}{sys.version_info.minor}{sys.abiflags}"
    return f"cp{version}-{os.uname().machine}-{system or sys.platform}"


def folders(cache: str) -> dict[str, str]:
    """Where each library is, or would be, for this Python."""
    parent = f"{cache}/{platform()}"
    return {name: f"{parent}/{name}-{pin[0]}" for name, pin in PINS.items()}
