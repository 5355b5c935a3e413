"""What the emulator is compared with. Peers are installed into a cache outside the checkout."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker

from benchmarks.timing import Times, repeat

AIMOCK = "@copilotkit/aimock@1.44.0"
LLM_SANDBOX = "llm-sandbox[docker]==0.3.46"
IMAGE = os.environ.get("PTC_EMULATOR_IMAGE", "python:3.11-slim")

HERE = Path(__file__).parent
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ptc-emulator" / "peers"


@contextmanager
def served(*command):
    """The URL that a server prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(url[0] for line in process.stdout if (url := re.search(r"http://\S+", line)))
        finally:
            process.terminate()


def bare_fastapi():
    return served(sys.executable, str(HERE / "bare.py"))


@contextmanager
def aimock():
    """None without Node."""
    if not shutil.which("npm"):
        yield None
        return
    subprocess.run(["npm", "install", "--silent", "--prefix", _CACHE, AIMOCK], check=True)
    with tempfile.TemporaryDirectory() as folder:
        fixture = {"match": {"userMessage": "Hello"}, "response": {"content": "Hello to you."}}
        Path(folder, "hello.json").write_text(json.dumps({"fixtures": [fixture]}))
        program = _CACHE / "node_modules" / ".bin" / "llmock"
        with served(program, "--port", "0", "--fixtures", folder) as url:
            yield url


def cold_container():
    engine = docker.from_env()

    def run():
        options = {"network_mode": "none", "remove": True}
        if engine.containers.run(IMAGE, ["python3", "-c", "print('ok')"], **options) != b"ok\n":
            raise RuntimeError("the container did not run Python")

    return repeat(run, 15)


def llm_sandbox():
    """Its times for a fresh container, and for one from its pool, which is not scrubbed."""
    python = _CACHE / "llm-sandbox" / "bin" / "python"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run(
        [*uv, "venv", "--allow-existing", "--python", sys.executable, python.parents[1]], check=True
    )
    subprocess.run([*uv, "pip", "install", "--python", python, LLM_SANDBOX], check=True)
    # It runs `python`, or in a pool its own virtual environment's, which we make ahead of time.
    recipe = f"""
        FROM {IMAGE}
        RUN python3 -m venv --without-pip /sandbox/.sandbox-venv
        ENV PATH=/sandbox/.sandbox-venv/bin:/usr/local/bin:/usr/bin:/bin
        CMD ["python"]
    """
    images = docker.from_env().images
    image, _ = images.build(fileobj=io.BytesIO(recipe.encode()), tag="ptc-bench-peer", rm=True)
    try:
        output = subprocess.check_output([python, HERE / "llm_sandbox_peer.py", image.tags[0]])
    finally:
        images.remove(image.tags[0], force=True)
    return {name: Times(times) for name, times in json.loads(output.splitlines()[-1]).items()}
