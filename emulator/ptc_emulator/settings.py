"""How one server is set up. The command line fills this in."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

REAL_WAIT_SECONDS = 270  # How long the real service lets code wait for a tool.

SHORTEST_SECRET = 8  # Hiding a value such as "test" would only garble the text around it.


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 4270
    allowed_hosts: tuple[str, ...] = ()
    scripts: tuple[Path, ...] = ()
    sandbox: Literal["auto", "docker", "local", "unconfined"] = "auto"
    image: str | None = None
    offline: bool = False
    container_ttl: float = REAL_WAIT_SECONDS
    tool_timeout: float | None = None
    cell_timeout: float = 90
    idle_containers: int = 128
    max_sandboxes: int = 256
    single_workspace: bool = False
    seed: int | None = None
    allowed_rules: frozenset[str] = frozenset()
    web: Path | None = None
    mcp_servers: Mapping[str, str] = field(default_factory=dict)
    ping_interval: float = 5
    log: Literal["text", "json", "none"] = "text"
    improvise: bool = False
    may_call: tuple[str, ...] | None = None  # None if the user has not said.
    upstream: str | None = None
    upstream_model: str | None = None
    upstream_key: str | None = field(default=None, repr=False)
    upstream_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    client_key: str | None = field(default=None, repr=False)
    record: Path | None = None

    @property
    def upstream_secrets(self) -> list[str]:
        """What must never be shown. Any header may be a credential, with or without a scheme."""
        values = (value.rpartition(" ")[2] for value in self.upstream_headers.values())
        secrets = [value for value in values if len(value) >= SHORTEST_SECRET]
        return [self.upstream_key, *secrets] if self.upstream_key else secrets


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_this_machine(host: str) -> bool:
    """Whether a connection to `host` stays here. Listening on it may still let others in."""
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")
