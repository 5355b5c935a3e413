"""Starts the tests' child Pythons as forks, which have the SDK and the server imported already.

Importing those was a third of the suite's time. Such a child is still a real process, with its own
environment, streams, signals and exit status. `--cold` starts each one afresh, and the `cold`
mark does so for a test of what a process imports, or of its memory or command line.
"""

import atexit
import contextvars
import gc
import importlib
import io
import logging
import os
import pkgutil
import re
import runpy
import signal
import site
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from functools import partial
from pathlib import Path

import pytest

import ptc_emulator
from ptc_emulator.rules.catalog import catalog


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="Start each child Python afresh.")


def pytest_configure(config):
    config.addinivalue_line("markers", "cold: its child Pythons must start afresh.")


def pytest_collection_finish(session):
    if _forks(session.config):
        for module in pkgutil.walk_packages(ptc_emulator.__path__, "ptc_emulator."):
            if not module.name.endswith(("__main__", "testcontainers", "regex_worker")):
                importlib.import_module(module.name)
        importlib.import_module("anthropic")
        catalog()


def _forks(config):
    return sys.platform == "linux" and not config.getoption("cold")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if _forks(item.config) and not item.get_closest_marker("cold"):
            patch.setattr(subprocess, "Popen", _WarmPopen)
        return (yield)


class _WarmPopen(subprocess.Popen):
    def __init__(self, args, *rest, env=None, **options):
        python, *words = map(str, args) if isinstance(args, list | tuple) else [None]
        # A busy thread may hold a lock. The tests' daemon threads only wait for input.
        is_quiet = sum(not thread.daemon for thread in threading.enumerate()) == 1
        if python == sys.executable and re.match(r"-[cmuP]|[^-]", words[0]) and is_quiet:
            # It runs in the child once its streams and folder are set, and returns only to exec.
            become = partial(_become_python, words, dict(os.environ if env is None else env))
            options["preexec_fn"] = partial(contextvars.Context().run, become)
        super().__init__(args, *rest, env=env, **options)


def _become_python(words, env):
    if importlib._bootstrap._module_locks:  # Another thread was importing, and would never finish.
        return
    status = 1
    try:
        _forget_the_parent(env)
        status = _run(words)
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(status)


def _forget_the_parent(env):
    null = os.open(os.devnull, os.O_RDWR)
    # Not closed: its objects may yet close these numbers, which must not have become ours.
    for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {0, 1, 2, null}:
        os.dup2(null, descriptor, inheritable=False)
    gc.freeze()
    gc.enable()
    atexit._clear()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    logging.root.handlers.clear()
    warnings.resetwarnings()
    warnings.simplefilter("ignore", ResourceWarning)
    tempfile.tempdir = None
    sys.meta_path[:] = [each for each in sys.meta_path if "pytest" not in each.__module__]
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        file = open(number, "wb" if number else "rb", closefd=False)  # noqa: SIM115
        stream = io.TextIOWrapper(file, "utf-8", line_buffering=True)
        vars(sys).update({name: stream, f"__{name}__": stream})
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()


def _run(words):
    """As `python` would with these arguments. Returns the exit status."""
    if words[0] == "-mpytest":
        words[:1] = "-m", "pytest"
    if words[0] != "-P":
        sys.path.insert(0, str(Path.cwd() if words[0][0] == "-" else Path(words[0]).parent))
    if words[0] in ("-P", "-u"):
        del words[0]
    sys.argv = words[1:] if words[0][0] == "-" else words
    try:
        if words[0] == "-m":
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        elif words[0] == "-c":
            exec(words[1], {"__name__": "__main__"})
        else:
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0
