"""The first pull, by the real engine from a registry on loopback."""

import json
import sys
import threading
from base64 import b64encode

import pytest

from ptc_sandbox import SandboxUnavailable, build_runtime_image, choose_launcher
from ptc_sandbox.engine import Engine
from tests.sandbox.registry import Registry
from tests.support import sandboxes
from tests.support.commands import cli, execute


@pytest.fixture
def registry(engine):
    if sys.platform != "linux":
        pytest.skip("needs an engine that shares this machine's loopback")
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        yield registry
        registry.closing.set()
        registry.shutdown()
    if Engine().has(registry.image):
        engine.api.remove_image(registry.image, force=True)


@pytest.fixture
def configure_docker(engine, monkeypatch, tmp_path):
    def configure(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    return configure


def logged_in(registry, login):
    return {"auths": {registry.address: {"auth": b64encode(login.encode()).decode()}}}


def pulled(registry):
    lines = []
    Engine().pull(registry.image, lines.append)
    assert Engine().has(registry.image)
    return lines


def test_a_slow_pull_reports_its_progress_and_is_not_cut_short(registry, monkeypatch):
    monkeypatch.setattr("ptc_sandbox.engine._REPORT_SECONDS", 0)
    registry.trouble = "slow"
    first, *middle, last = pulled(registry)
    assert first == f"Pulling {registry.image}. This happens once."
    assert len({line for line in middle if "MB so far" in line}) > 2
    assert last == f"Pulled {registry.image}."


def test_a_stalled_pull_is_given_up(registry, monkeypatch):
    monkeypatch.setattr("ptc_sandbox.engine.STALL_SECONDS", 1)
    registry.trouble = "stall"
    with pytest.raises(SandboxUnavailable, match=r"no progress for 1 s.*engine's network"):
        choose_launcher("docker", image=registry.image)


@pytest.mark.parametrize("setting", ["credsStore", "credHelpers", "auths"])
def test_stale_credentials_do_not_block_a_public_image(registry, configure_docker, setting):
    stale = {"credsStore": "uninstalled", "credHelpers": {registry.address: "uninstalled"}}
    configure_docker({setting: (stale | logged_in(registry, "me:expired"))[setting]})
    pulled(registry)


def test_stale_credentials_do_not_block_a_build(registry, configure_docker):
    configure_docker({"credsStore": "uninstalled"})
    with pytest.raises(SandboxUnavailable, match=r"could not build .*/bin/sh"):  # It has no shell.
        build_runtime_image(base_image=registry.image, network="none", progress=len)


def test_a_private_image_takes_the_users_login(registry, configure_docker):
    registry.login = "me:secret"
    configure_docker({})
    with pytest.raises(SandboxUnavailable, match="`docker login` if it is private"):
        choose_launcher("docker", image=registry.image)
    configure_docker(logged_in(registry, registry.login))
    pulled(registry)


def test_after_a_rate_limit_doctor_advises_on_the_limit(registry):
    sandboxes.require("local")
    registry.trouble = "rate limit"
    report = cli("doctor", "--sandbox", "auto", "--image", registry.image).stdout
    assert report.startswith("Sandbox: local, because could not pull")
    assert "The registry limits pulls: run `docker login`" in report
    assert "Install" not in report


def test_offline_nothing_is_pulled(registry):
    refusal = cli("doctor", "--sandbox=docker", "--offline", "--image", registry.image, status=1)
    assert f"Run `docker pull {registry.image}`." in refusal.stderr
    assert registry.requests == 0


@pytest.mark.parametrize("options", [[], ["-o", "ptc_early_env=true"]], ids=" ".join)
def test_pytest_shows_the_pull_although_it_captures_output(registry, tmp_path, options):
    (tmp_path / "test_it.py").write_text("def test_it(ptc): assert ptc.health()")
    env = {"PTC_EMULATOR_IMAGE": registry.image, "PTC_EMULATOR_SANDBOX": "auto"}
    finished = execute(sys.executable, "-m", "pytest", *options, cwd=tmp_path, env=env)
    assert f"[ptc-emulator] Pulling {registry.image}." in finished.stderr
