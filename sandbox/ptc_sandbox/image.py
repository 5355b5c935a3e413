"""The runtime image: the libraries and programs that the real container documents."""

import re
from collections.abc import Callable
from importlib import resources
from pathlib import Path

BASE_IMAGE = "python:3.11-slim"
RUNTIME_IMAGE = "ptc-emulator-runtime:latest"

# The documented libraries, by the names that code imports them under.
_IN_DATA_EXTRA = {
    *("numpy", "pandas", "pyarrow", "scipy", "sklearn"),
    *("matplotlib", "seaborn", "PIL"),
    *("dateutil", "joblib", "openpyxl"),
}
_ONLY_IN_IMAGE = {
    *("mpmath", "statsmodels", "sympy"),
    *("docx", "pptx", "xlrd", "xlsxwriter"),
    *("img2pdf", "pdf2image", "pdfkit", "pdfplumber", "pypdf", "pypdfium2", "reportlab", "tabula"),
    *("cairo", "pytz", "tqdm"),
}
_DISTRIBUTIONS = {
    "cairo": "pycairo",
    "docx": "python-docx",
    "pptx": "python-pptx",
    "tabula": "tabula-py",
}
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


def build_runtime_image(
    *,
    base_image: str | None = None,
    network: str | None = None,
    progress: Callable[[str], None] = print,
    tag: str = RUNTIME_IMAGE,
) -> str:
    """Build the image and return its tag, or raise `SandboxUnavailable`. Takes minutes."""
    from ptc_sandbox.engine import Engine

    dockerfile = runtime_dockerfile().read_bytes()
    Engine().build(dockerfile, tag, base_image or BASE_IMAGE, network, progress)
    return tag


def runtime_dockerfile() -> Path:
    """A wheel has it inside the runtime's package, and a clone beside it."""
    inside = Path(str(resources.files("ptc_runtime")), "Dockerfile")
    return inside if inside.exists() else inside.parents[1] / "Dockerfile"


def missing_library_advice(stderr: str, launcher_name: str) -> str | None:
    """How to get a library that code failed to import, if the real container has it."""
    for module in _MISSING.findall(stderr):
        if module not in _IN_DATA_EXTRA and module not in _ONLY_IN_IMAGE:
            continue
        if launcher_name == "docker":
            remedy = "Run `ptc-emulator image build`, then restart without `--image`."
        elif module in _IN_DATA_EXTRA:
            remedy = 'Run `pip install ".[data]"` in a clone of ptc-emulator.'
        else:
            remedy = (
                f"Run `pip install {_DISTRIBUTIONS.get(module, module)}` where ptc-emulator is "
                "installed, or use Docker and `ptc-emulator image build`."
            )
        return f"The real container has `{module}`, but this sandbox does not. {remedy}"
    return None
