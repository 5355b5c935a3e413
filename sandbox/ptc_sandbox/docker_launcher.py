"""`docker`: the sandbox is a container, reached through the engine's attach stream alone.

Nothing is mounted from the host, and the cache of libraries is a volume. So the engine may be
remote, or the host itself a container.
"""

import re
import time
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import Any

import docker
from docker.errors import APIError
from docker.types import LogConfig, Mount

from ptc_runtime.libraries import CACHE_MOUNT
from ptc_runtime.protocol import MAX_FILES, NOBODY, WORK_FOLDERS, FrameParser, RuntimeSettings
from ptc_sandbox.attach import Demultiplexer, plain_socket
from ptc_sandbox.cache import cache_volume
from ptc_sandbox.connection import PATIENCE_SECONDS
from ptc_sandbox.engine import ENGINE_ERRORS, Engine, explain
from ptc_sandbox.errors import SandboxUnavailable
from ptc_sandbox.launcher import (
    DEFAULT_LIMITS,
    ENVIRONMENT,
    Launcher,
    Limits,
    Link,
    bootstrap_arguments,
    bootstrap_payload,
)

LABEL = "ptc-emulator.sandbox"
_CPU_PERIOD = 100_000

# Limits that a sandbox can do without, and how an engine's refusal names each. Podman takes no
# count of files, and a rootless engine may lack these cgroup controllers. It would be simpler to
# ask first, but Podman takes half a second to answer, and the answer can be wrong.
_REFUSALS = {
    "files": re.compile(r"nr_inodes"),
    "cpus": re.compile(r"\bcpu(?:\.max|\.cfs|\W+(?:is not|controller|cfs))", re.IGNORECASE),
    "memory": re.compile(r"\bmemory(?:\.max|\.swap|\W+(?:is not|controller))", re.IGNORECASE),
}


class DockerLauncher(Launcher):
    name = "docker"
    image: str

    def __init__(self, engine: Engine, image: str, limits: Limits) -> None:
        super().__init__(limits)
        self.image = image
        self.cache_volume = cache_volume()
        self._api = engine.api
        # The image's volumes would be writable, and so would the /var/tmp that Podman adds.
        self._covered = [*(engine.configuration(image).get("Volumes") or ()), "/var/tmp"]
        self._refused: frozenset[str] = frozenset()

    def launch(self) -> Link:
        return self._launch(installer=False)

    def launch_installer(self, *, network: bool = False) -> Link:
        return self._launch(installer=True, network=network)

    def probe(self) -> None:
        """Raise `SandboxUnavailable` unless a sandbox really starts."""
        link, parser, ready = self.launch(), FrameParser(), False
        with link.socket, suppress(OSError):
            link.socket.settimeout(PATIENCE_SECONDS)
            link.socket.sendall(bootstrap_payload(link.settings))
            while not ready and (data := link.socket.recv(1 << 16)):
                ready = any(parser.feed(link.unwrap(data)))
        last_words = link.destroy()
        if not ready:
            raise SandboxUnavailable(f"a container of {self.image} did not start: {last_words}")

    def remove_orphans(self, older_than: float = 300) -> None:
        """Remove containers whose owner died before starting them. Started ones remove themselves.

        A young one is left alone, since its owner may be alive and about to start it.
        """
        with suppress(*ENGINE_ERRORS):
            filters = {"label": LABEL, "status": ["created", "exited"]}
            for container in self._api.containers(all=True, filters=filters):
                if container["Created"] < time.time() - older_than:
                    self._api.remove_container(container["Id"], v=True)

    def _launch(self, *, installer: bool, network: bool = False) -> Link:
        # The rlimit gives one greedy process a MemoryError. The cgroup stops many of them.
        settings = self._settings({"RLIMIT_DATA": self.limits.memory_bytes})
        while True:
            refused = self._refused
            try:
                return _ContainerLink(
                    self._api, self._create(refused, installer, network), settings
                )
            except ENGINE_ERRORS as error:
                why = explain(error)
                named = {limit for limit, words in _REFUSALS.items() if words.search(why)}
                if named <= refused:
                    reason = f"could not start a container of {self.image}: {why}"
                    raise SandboxUnavailable(reason) from error
                self._refused |= named

    def _create(self, refused: frozenset[str], installer: bool, network: bool) -> str:
        limits = DEFAULT_LIMITS if installer else self.limits
        tmpfs = f"exec,mode=1777,size={limits.disk_bytes}"
        cgroup: dict[str, Any] = {"pids_limit": limits.processes}
        if "files" not in refused:
            tmpfs += f",nr_inodes={MAX_FILES}"
        if "memory" not in refused:
            cgroup.update(mem_limit=limits.memory_bytes, memswap_limit=limits.memory_bytes)
        if "cpus" not in refused and not installer:
            cgroup.update(cpu_period=_CPU_PERIOD, cpu_quota=int(limits.cpus * _CPU_PERIOD))
        host_config = self._api.create_host_config(
            auto_remove=True,
            init=False,  # The supervisor must be pid 1, whatever the engine's default.
            network_mode="host" if network else "none",  # So a proxy on localhost is in reach.
            ipc_mode="private",
            read_only=True,
            tmpfs=dict.fromkeys(self._covered, "ro")
            | {f"/{folder}": tmpfs for folder in (*WORK_FOLDERS, "dev/shm")},
            mounts=[Mount(CACHE_MOUNT, self.cache_volume, read_only=not installer)],
            cap_drop=["ALL"],
            # Podman gives an empty volume to whichever user mounted it last, such as a sandbox's.
            cap_add=["DAC_OVERRIDE"] if installer else None,
            security_opt=["no-new-privileges"],
            **cgroup,
            log_config=LogConfig(type="none"),  # The stream carries the user's data.
        )
        container = self._api.create_container(
            self.image,
            entrypoint=["python3"],
            command=bootstrap_arguments(),
            # Together these close the container's input when we detach, or die.
            stdin_open=True,
            detach=False,
            user="0:0" if installer else f"{NOBODY}:{NOBODY}",
            hostname=None if network else "sandbox",
            # Even the `none` network has endpoints, and Docker 20.10 can deadlock for good when
            # many of them go at once. This gives the same empty namespace without any.
            network_disabled=not network,
            working_dir="/",
            environment=None if installer else ENVIRONMENT,
            use_config_proxy=False,  # Proxy URLs may hold passwords.
            healthcheck={"test": ["NONE"]},
            labels={LABEL: ""},
            host_config=host_config,
        )
        return str(container["Id"])


class _ContainerLink(Link):
    def __init__(self, api: docker.APIClient, container_id: str, settings: RuntimeSettings) -> None:
        self.container_id = container_id
        self.settings = settings
        self._api = api
        self._stream = Demultiplexer()
        with ExitStack() as undo:
            undo.callback(self.destroy)
            # Attached first, so that no output is lost or lands in the HTTP client's buffer.
            streams: dict[str, Any] = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            self.socket = undo.enter_context(plain_socket(api.attach_socket(container_id, streams)))
            api.start(container_id)
            undo.pop_all()

    def unwrap(self, data: bytes) -> bytes:
        return self._stream.feed(data)

    def destroy(self) -> str:
        with suppress(*ENGINE_ERRORS):  # It has gone already, or the engine has.
            try:
                self._api.remove_container(self.container_id, force=True, v=True)
            except APIError as error:
                if error.status_code == HTTPStatus.CONFLICT:  # It is removing itself.
                    self._api.wait(self.container_id, timeout=10, condition="removed")
        return self._stream.stderr.decode(errors="replace").strip()
