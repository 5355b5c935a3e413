"""The changes to this process's environment that send an unchanged agent to an emulator."""

import os
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator


def redirection_to(emulator: "Emulator") -> dict[str, str | None]:
    """None stands for a variable to remove."""
    changes: dict[str, str | None] = {**emulator.env, "ANTHROPIC_AUTH_TOKEN": None}
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        # SDKs send even loopback traffic to a proxy, for which 127.0.0.1 is another machine.
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if exempt != "*":
            hosts = ",".join(filter(None, [exempt, urlsplit(emulator.url).hostname]))
            changes |= {"no_proxy": hosts, "NO_PROXY": hosts}
    return changes
