"""Finding the engine as the `docker` command does: by its context, or over ssh."""

import hashlib
import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ptc_sandbox import Pool, SandboxUnavailable, choose_launcher
from ptc_sandbox.engine import Engine
from tests.sandbox.engine_proxy import as_docker_in_docker
from tests.sandbox.support import IMAGE, Recording, printed
from tests.support import sandboxes
from tests.support.commands import execute, posix, program


@pytest.mark.parametrize("named_in", ["config.json", "DOCKER_CONTEXT"])
def test_the_current_context_is_followed(monkeypatch, tmp_path, named_in):
    def choose_in(name):
        if named_in == "DOCKER_CONTEXT":
            monkeypatch.setenv(named_in, name)
        current = name if named_in == "config.json" else "other"
        (tmp_path / "config.json").write_text(json.dumps({"currentContext": current}))
        choose_launcher("docker")

    # A context for an engine that is stopped. Had it been ignored, another might have answered.
    endpoint = {"Host": sandboxes.nowhere(tmp_path), "SkipTLSVerify": False}
    folder = tmp_path / "contexts/meta" / hashlib.sha256(b"desktop").hexdigest()
    folder.mkdir(parents=True)
    meta = {"Name": "desktop", "Metadata": {}, "Endpoints": {"docker": endpoint}}
    (folder / "meta.json").write_text(json.dumps(meta))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    with pytest.raises(SandboxUnavailable, match=r"no Docker engine answers \(.*[Ff]ile"):
        choose_in("desktop")
    (folder / "meta.json").write_text("{")
    with pytest.raises(SandboxUnavailable, match="can't read the Docker context"):
        choose_in("desktop")


@pytest.fixture
def authorized_keys(engine, monkeypatch, tmp_path):
    """Makes `ssh://engine` this machine. Its sshd talks over a pipe, and listens on no port."""
    ssh, sshd = program("ssh"), program("sshd")
    execute(program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key")
    (tmp_path / "sshd_config").write_text(
        f"HostKey {tmp_path}/key\nAuthorizedKeysFile {tmp_path}/keys\nStrictModes no\n"
        f"SetEnv 'PATH={os.environ['PATH']}' DOCKER_HOST={os.environ.get('DOCKER_HOST', '')}\n"
    )
    (tmp_path / "config").write_text(
        f"ProxyCommand {sshd} -i -f {tmp_path}/sshd_config\nIdentityFile {tmp_path}/key\n"
        f"IdentitiesOnly yes\nUserKnownHostsFile {tmp_path}/hosts\nStrictHostKeyChecking no\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {ssh} -F {tmp_path}/config "$@"')
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("DOCKER_HOST", "ssh://engine")
    return tmp_path / "keys"


@posix
@pytest.mark.anyio
async def test_an_engine_over_ssh(engine, authorized_keys):
    with pytest.raises(SandboxUnavailable, match=r"(?s)no Docker engine.*Permission denied"):
        choose_launcher("docker", image=IMAGE)

    shutil.copy(authorized_keys.with_name("key.pub"), authorized_keys)
    async with Pool(Recording(choose_launcher("docker", image=IMAGE).launcher)) as pool:
        code = "print(len(await echo('x' * 5_000_000)))"
        assert await printed(await pool.lease(), code) == "5000000"
    assert not engine.api.containers(all=True, filters={"id": pool.launcher.links[0].container_id})


@posix
def test_without_an_ssh_program_that_is_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DOCKER_HOST", "ssh://engine")
    with pytest.raises(SandboxUnavailable, match="can't run ssh: No such file"):
        choose_launcher("docker")


class _Version(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\r\nContent-Length: 22\r\n\r\n{"ApiVersion": "1.41"}')


@posix
def test_tls_trusts_the_engines_authority_and_no_other(monkeypatch, tmp_path):
    context = as_docker_in_docker(tmp_path, monkeypatch)
    with HTTPServer(("127.0.0.1", 0), _Version) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        try:
            assert Engine().api.api_version == "1.41"

            (tmp_path / "ca.pem").rename(tmp_path / "bundle.pem")
            (tmp_path / "other.pem").rename(tmp_path / "ca.pem")
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
            with pytest.raises(SandboxUnavailable, match="certificate verify failed"):
                Engine()
        finally:
            server.shutdown()
