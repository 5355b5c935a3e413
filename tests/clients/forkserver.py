"""Runs a Python agent in a fork of a process that has already imported its client.

An audit runs an agent dozens of times, and importing a framework takes far longer than a
conversation. This file runs in the client's environment, so it uses only the standard library.

    python forkserver.py serve SOCKET AGENT [FLAG...]
    python forkserver.py run SOCKET
"""

import json
import os
import socket
import sys

LOOPBACK = ("127.0.0.1", b"127.0.0.1")


def run(address):
    """Lend this process's output and `ANTHROPIC_*` variables to a fork, and exit as that does."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("ANTHROPIC_")}
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [json.dumps(variables).encode()], [0, 1, 2])
        sys.exit((server.recv(1) or b"\x01")[0])


def serve(address, *command):
    """The first fork imports what it needs and lists it. Later forks inherit all of that."""
    import gc
    import signal
    from pathlib import Path

    sys.argv, sys.path[0] = list(command), str(Path(command[0]).parent)
    os.environ["DEFER_PYDANTIC_BUILD"] = "false"  # Else each fork builds the SDK's models anew.
    sys.addaudithook(_stay_on_loopback)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listing, is_warm = Path(f"{address}.modules"), False
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            connection, _ = listener.accept()
            if not is_warm and listing.exists():
                _import_all(listing)
                gc.freeze()
                is_warm = True
            with connection:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    status = _run_agent(connection)
                    if not is_warm:
                        listing.write_text(json.dumps(list(sys.modules)))
                    connection.send(bytes([status]))
                    os._exit(0)


def _import_all(listing):
    from contextlib import suppress

    for name in json.loads(listing.read_text()):
        with suppress(ImportError):  # Some entries are aliases, or made at run time.
            __import__(name)


def _run_agent(connection):
    import runpy
    import threading
    import traceback

    def end_with_the_caller():
        connection.recv(1)
        os._exit(1)

    variables, streams, *_ = socket.recv_fds(connection, 1 << 16, 3)
    os.environ.update(json.loads(variables))
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    threading.Thread(target=end_with_the_caller, daemon=True).start()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def _stay_on_loopback(event, arguments):
    """End a client that looks for another host. It might swallow an exception."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        print(f"The client tried to reach {host!r}.", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    {"run": run, "serve": serve}[sys.argv[1]](*sys.argv[2:])
