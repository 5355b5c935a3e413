"""Sandboxes that run Python and bash, in which code can suspend to wait for a tool's result."""

from ptc_sandbox.choice import Choice, Kind, NoLauncher, choose_launcher
from ptc_sandbox.errors import FileProblem, NotInstalled, PoolFull, SandboxLost, SandboxUnavailable
from ptc_sandbox.image import build_runtime_image
from ptc_sandbox.installer import INSTALLABLE_PROGRAMS, LIBRARIES, Installer
from ptc_sandbox.launcher import Launcher, Limits
from ptc_sandbox.live_output import OutputCallback
from ptc_sandbox.outcomes import Finished, OutputFile, StubCall, Suspended
from ptc_sandbox.pool import Pool
from ptc_sandbox.sandbox import Sandbox
from ptc_sandbox.stubs import Stub, python_name

__all__ = [
    "INSTALLABLE_PROGRAMS",
    "LIBRARIES",
    "Choice",
    "FileProblem",
    "Finished",
    "Installer",
    "Kind",
    "Launcher",
    "Limits",
    "NoLauncher",
    "NotInstalled",
    "OutputCallback",
    "OutputFile",
    "Pool",
    "PoolFull",
    "Sandbox",
    "SandboxLost",
    "SandboxUnavailable",
    "Stub",
    "StubCall",
    "Suspended",
    "build_runtime_image",
    "choose_launcher",
    "python_name",
]
