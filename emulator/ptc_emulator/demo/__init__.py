"""What `ptc-emulator demo` runs: an ordinary agent, and a script of what Claude says to it."""

from pathlib import Path

SCRIPT = Path(__file__).with_name("late-orders.yaml")
