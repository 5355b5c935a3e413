"""Writes `ptc_runtime/pins.py` from the newest wheels. Run it on Linux, with Python 3.11."""

import email
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ptc_runtime
from ptc_runtime.libraries import DOCUMENTED

# Optional to the library, which imports them all the same. It must work offline once installed.
ALSO_IMPORTED = {
    "joblib": ["numpy"],
    "openpyxl": ["lxml", "numpy", "pillow"],
    "pandas": ["pyarrow", "pytz"],
    "pyarrow": ["cloudpickle", "numpy"],
    "pypdf": ["cryptography", "fonttools", "pillow"],
    "scikit-learn": ["pandas"],
    "scipy": ["charset-normalizer"],
    "seaborn": ["scipy", "statsmodels"],
    "statsmodels": ["joblib"],
}

HEADER = '''\
"""The version of each library that sandboxes get. `make pins` writes this file."""

# name: (version, the modules that it provides, the libraries that it imports)
# fmt: off
# ruff: noqa: E501
PINS = {
'''


def describe(path):
    with zipfile.ZipFile(path) as wheel:
        files = [Path(name) for name in wheel.namelist()]
        (listing,) = (file for file in files if file.parts[1:] == ("METADATA",))
        metadata = email.message_from_bytes(wheel.read(str(listing)))
    name = canonicalize_name(metadata["Name"])
    tops = {file.parts[0] for file in files if file.suffix in (".py", ".so")}
    modules = {top.partition(".")[0] for top in tops if not top.endswith((".libs", ".data"))}
    needs = {
        canonicalize_name(requirement.name)
        for requirement in map(Requirement, metadata.get_all("Requires-Dist", []))
        if not requirement.marker or requirement.marker.evaluate({"extra": ""})
    }
    needs.update(ALSO_IMPORTED.get(name, ()))
    public = sorted(filter(str.isidentifier, modules))
    return name, metadata["Version"], " ".join(public), " ".join(sorted(needs))


def main():
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        subprocess.run([*download, "--dest", folder, *DOCUMENTED, "pip"], check=True)
        pins = sorted(map(describe, Path(folder).iterdir()))
    rows = "".join('    "{}": ("{}", "{}", "{}"),\n'.format(*pin) for pin in pins)
    Path(ptc_runtime.__file__).with_name("pins.py").write_text(f"{HEADER}{rows}}}\n")


if __name__ == "__main__":
    main()
