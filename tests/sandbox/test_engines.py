"""Engines differ in the limits that they take, in what they mount, and in whether they work."""

import asyncio

import pytest

from ptc_sandbox import SandboxUnavailable
from tests.sandbox.engine_proxy import EngineProxy, pool_behind
from tests.sandbox.support import docker_api, launcher_for, printed

pytestmark = pytest.mark.anyio


@pytest.fixture
def behind(monkeypatch):
    launcher_for("docker")
    return lambda on_create, *kind, **options: pool_behind(
        EngineProxy(on_create=on_create), monkeypatch, *kind, **options
    )


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        ("CpuQuota", "OCI runtime error: the requested cgroup controller `cpu` is not available"),
        ("CpuQuota", "opening file `cpu.max` for writing: Permission denied"),
        ("Memory", "OCI runtime error: the requested cgroup controller `memory` is not available"),
    ],
)
async def test_only_the_limit_that_an_engine_lacks_is_left_out(behind, limit, refusal):
    async with behind(lambda new: new["HostConfig"].get(limit) and refusal) as pool:
        assert await printed(await pool.lease(), "print('ran')") == "ran"
        limits = docker_api().inspect_container(pool.launcher.links[0].container_id)["HostConfig"]

    assert [name for name in ("CpuQuota", "Memory", "PidsLimit") if not limits[name]] == [limit]


async def test_a_change_to_a_mount_that_the_engine_adds_reaches_no_later_lease(behind):
    def add_mount(new):
        new["HostConfig"]["Tmpfs"]["/added mount"] = "mode=1777"

    async with behind(add_mount) as pool:
        for code, sandboxes in (("pass", 1), ("open('/added mount/secret', 'w')", 2)):
            await printed(sandbox := await pool.lease(), code)
            pool.release(sandbox)

            sandbox = await pool.lease()
            assert await printed(sandbox, "import os; print(os.listdir('/added mount'))") == "[]"
            assert len(pool.launcher.links) == sandboxes
            pool.release(sandbox)


async def test_a_writable_mount_that_would_outlive_the_sandbox_is_refused(behind, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o777)
    tmp_path.chmod(0o755)

    async with behind(lambda new: new["HostConfig"].update(Binds=[f"{tmp_path}:/mnt"])) as pool:
        with pytest.raises(SandboxUnavailable, match="mounts /mnt/shared writable"):
            await pool.lease()


BROKEN = {
    "refuses": lambda new: "no containers today",
    "starts what dies": lambda new: new["Env"].append("PYTHONHOME=/nowhere"),
}


@pytest.mark.parametrize("fault", BROKEN.values(), ids=BROKEN)
async def test_auto_tries_an_engine_before_trusting_it(behind, fault):
    launcher_for("local")
    async with behind(fault, "auto") as pool:
        assert pool.launcher.name == "local"


@pytest.mark.parametrize("fault", BROKEN.values(), ids=BROKEN)
async def test_a_deferred_trial_that_fails_costs_no_lease(behind, fault):
    launcher_for("local")
    lines = []
    async with behind(fault, "auto", defer_trial=True, progress=lines.append) as pool:
        assert (pool.launcher.name, pool.launcher.links) == ("docker", [])

        for sandbox in await asyncio.gather(pool.lease(), pool.lease()):
            assert await printed(sandbox, "print('ran')") == "ran"

        assert pool.launcher.name == "local"
    assert [line.partition(", because")[0] for line in lines] == ["Using the `local` sandbox"]


async def test_an_engine_that_has_passed_its_trial_is_never_swapped(behind):
    refusals = []
    async with behind(lambda new: "".join(refusals), "auto", defer_trial=True) as pool:
        await pool.lease()
        refusals.append("no containers today")

        with pytest.raises(SandboxUnavailable, match="no containers today"):
            await pool.lease()
