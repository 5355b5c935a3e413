"""A Debian repository on loopback, with one package that holds one shell script."""

import hashlib
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.commands import execute, program


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def repository(folder, name, script):
    """Gives the repository's line for `sources.list`."""
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    for path, text in {
        "DEBIAN/control": control,
        f"usr/bin/{name}": f"#!/bin/sh\n{script}",
    }.items():
        (file := folder / "tree" / path).parent.mkdir(parents=True)
        file.write_text(text)
        file.chmod(0o755)
    execute(program("dpkg-deb"), "--build", "--root-owner-group", folder / "tree", folder / "a.deb")
    data = (folder / "a.deb").read_bytes()
    listing = f"Filename: a.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    (folder / "Packages").write_text(control + listing)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"deb [trusted=yes] http://127.0.0.1:{server.server_port} ./"
        finally:
            server.shutdown()
