"""From a bare Python process to a supervisor that serves, or to another role."""

import os
import sys
from contextlib import suppress

from ptc_runtime.protocol import Role, RuntimeSettings


def main(settings: RuntimeSettings, role: Role) -> None:
    if role in ("installer", "compiler"):
        from ptc_runtime import installer

        job = installer.serve if role == "installer" else installer.compile_standard_library
        job(settings["cache"])
    elif role == "template":
        from ptc_runtime import template

        template.serve(sys.argv[1:], confined=settings["confined"])
    else:
        _supervise(settings, probe=role == "probe")


def _supervise(settings: RuntimeSettings, *, probe: bool) -> None:
    """Serve the host until it hangs up. A probe only finds out whether that would be possible."""
    if settings["show"] is not None:
        from ptc_runtime.confine import confine

        try:
            confine(settings["show"], settings["disk_bytes"])
        except OSError as error:
            sys.exit(f"could not set up Linux namespaces: {error}")
    elif settings["confined"]:
        from ptc_runtime.seccomp import install_filter

        with suppress(OSError):  # An emulated processor takes no filters.
            install_filter()
    if probe:
        return

    # Imported late: confinement needs none of it, and a probe should be quick.
    from ptc_runtime.supervisor import Supervisor

    Supervisor(settings).serve()
    os._exit(0)
