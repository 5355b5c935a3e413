"""The environment that sends an unchanged agent to an emulator."""

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ptc_emulator.wire.clouds import MANTLE_PATH, VERTEX_PATH

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator

# Each with what its clients need after the emulator's URL.
_ADDRESSES = {
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",  # LangChain
    "ANTHROPIC_API_BASE": "",  # LiteLLM
    "ANTHROPIC_AWS_BASE_URL": "",
    "ANTHROPIC_FOUNDRY_BASE_URL": "",
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": "",
    "ANTHROPIC_BEDROCK_BASE_URL": "",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": MANTLE_PATH,
    "ANTHROPIC_VERTEX_BASE_URL": VERTEX_PATH,
}
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AWS_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY")
# Cloud clients can't be built without these, and a CI job has no reason to set them.
_PLACEHOLDERS = {
    "ANTHROPIC_AWS_WORKSPACE_ID": "wrkspc_emulated",
    "ANTHROPIC_GOOGLE_CLOUD_WORKSPACE_ID": "wrkspc_emulated",
    "ANTHROPIC_VERTEX_PROJECT_ID": "emulated",
    "CLOUD_ML_REGION": "global",
}

_ANY_ADDRESS = re.compile(
    r"ANTHROPIC_(\w*(BASE_URL|API_URL|API_BASE|ENDPOINT)|URL)|CLAUDE_CODE_API_BASE_URL"
)
_OUTRANKS_OURS = re.compile(
    r"ANTHROPIC_(\w*AUTH_TOKEN|FOUNDRY_RESOURCE|UNIX_SOCKET)|CLAUDE_CODE_(USE_\w+|OAUTH_TOKEN)"
)
_USES_GOOGLE = re.compile(r"ANTHROPIC_(GOOGLE_CLOUD|VERTEX)_\w+|CLOUD_ML_REGION")
_CREDENTIAL_HEADER = re.compile(r"\s*(authorization|(x-)?api-key)\s*:", re.IGNORECASE)


def addresses_and_keys(url: str, key: str) -> dict[str, str]:
    """The variables that point every known client at an emulator."""
    return {name: url + path for name, path in _ADDRESSES.items()} | dict.fromkeys(_KEYS, key)


def addresses_in(environment: Mapping[str, str]) -> set[str]:
    """Where this environment sends clients."""
    return {value for name, value in environment.items() if _ANY_ADDRESS.fullmatch(name)}


def command_environment(emulator: "Emulator") -> dict[str, str]:
    """This process's environment, changed for a command that is to talk to the emulator."""
    changed = {**os.environ, **redirection_to(emulator)}
    return {name: value for name, value in changed.items() if value is not None}


def redirection_to(emulator: "Emulator") -> dict[str, str | None]:
    """The changes to make to this process's environment. None is for a variable to remove."""
    changes: dict[str, str | None] = {
        name: value for name, value in _PLACEHOLDERS.items() if name not in os.environ
    }
    for name in os.environ:
        if _ANY_ADDRESS.fullmatch(name):
            changes[name] = emulator.url
        elif _OUTRANKS_OURS.fullmatch(name):
            changes[name] = None
        elif name == "AWS_BEARER_TOKEN_BEDROCK":  # Never added: Bedrock refuses it beside AWS keys.
            changes[name] = emulator.api_key
    return {
        **changes,
        **addresses_and_keys(emulator.url, emulator.api_key),
        **_proxy_exemption(urlsplit(emulator.url).hostname),
        "ANTHROPIC_CUSTOM_HEADERS": _custom_headers(emulator.api_key),
    }


def _custom_headers(key: str) -> str | None:
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
    lines = [line for line in lines if not _CREDENTIAL_HEADER.match(line)]
    # Only this header stops Google's clients from looking for credentials. It also overrides
    # the key that any other client was given, so it is not for everyone.
    if any(
        _USES_GOOGLE.fullmatch(name)
        and not name.endswith("_URL")
        and value != _PLACEHOLDERS.get(name)
        for name, value in os.environ.items()
    ):
        lines.append(f"Authorization: Bearer {key}")
    return "\n".join(lines) or None


def _proxy_exemption(host: str | None) -> dict[str, str]:
    """Clients send even loopback traffic to a proxy, for which 127.0.0.1 is another machine."""
    from urllib.request import getproxies, getproxies_environment

    proxies = getproxies()
    # Python reads the settings of macOS and Windows only while no proxy variable is set, so
    # ours would hide them from the agent's other traffic.
    system = {} if getproxies_environment() else proxies
    exempt = proxies.get("no")
    hosts = "*" if exempt == "*" else ",".join(filter(None, [exempt, host]))
    variables = {f"{scheme}_proxy": proxy for scheme, proxy in system.items()}
    return variables | {"no_proxy": hosts, "NO_PROXY": hosts}
