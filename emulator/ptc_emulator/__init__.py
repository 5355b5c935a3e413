"""A local stand-in for Anthropic's Messages API that really runs programmatic tool calling."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ptc_emulator.journal.records import Call, Execution, Problem, Verdict
    from ptc_emulator.testkit.emulator import Emulator
    from ptc_emulator.testkit.process import EmulatorError

__all__ = ["Call", "Emulator", "EmulatorError", "Execution", "Problem", "Verdict"]


def __getattr__(name: str) -> object:
    # pytest imports this package in every run, so it loads nothing until it is asked to.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("ptc_emulator.testkit.emulator"), name)
