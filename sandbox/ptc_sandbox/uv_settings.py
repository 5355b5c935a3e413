"""The package indexes that the user has given to uv, as settings for pip."""

import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

_Settings = dict[str, Any]
_TRUE = ("1", "true", "yes", "on")


def for_pip() -> dict[str, str]:
    """pip's variables for uv's settings. A variable of pip's that is set keeps its value."""
    layers = [_from_variables(), *_from_files()]  # The first takes precedence.

    def values(key: str) -> list[Any]:
        found = [layer[key] for layer in layers if layer.get(key)]
        return [item for value in found for item in (value if isinstance(value, list) else [value])]

    defaults: list[str] = []
    extras = values("extra-index-url")
    for layer in layers:
        for index in layer.get("index", ()):
            if not index.get("explicit"):  # Such an index serves only the packages that name it.
                (defaults if index.get("default") else extras).append(_with_credentials(index))
        defaults += [layer["index-url"]] if layer.get("index-url") else []
    settings = {
        "PIP_INDEX_URL": defaults[:1],
        "PIP_EXTRA_INDEX_URL": extras,
        "PIP_FIND_LINKS": values("find-links"),
        "PIP_NO_INDEX": ["1"] if values("no-index") else [],
        "PIP_TRUSTED_HOST": [
            urlsplit(host).netloc or host for host in values("allow-insecure-host")
        ],
        "PIP_KEYRING_PROVIDER": values("keyring-provider")[:1],
        "PIP_CERT": values("cert") if defaults or extras else [],
    }
    return {
        name: " ".join(words) for name, words in settings.items() if words and not os.getenv(name)
    }


def _from_variables() -> _Settings:
    def words(name: str) -> list[str]:
        return os.environ.get(name, "").split()

    def index(text: str, *, default: bool) -> _Settings:
        named = re.fullmatch(r"([\w.-]+)=(.*)", text)
        return {"name": named and named[1], "url": named[2] if named else text, "default": default}

    return {
        "index": [
            *(index(text, default=True) for text in words("UV_DEFAULT_INDEX")),
            *(index(text, default=False) for text in words("UV_INDEX")),
        ],
        "index-url": os.environ.get("UV_INDEX_URL"),
        "extra-index-url": words("UV_EXTRA_INDEX_URL"),
        "find-links": [*filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))],
        "allow-insecure-host": words("UV_INSECURE_HOST"),
        "cert": os.environ.get("SSL_CERT_FILE"),
        "keyring-provider": os.environ.get("UV_KEYRING_PROVIDER"),
    }


def _from_files() -> Iterator[_Settings]:
    """The project's settings, the user's and the system's, each with its `pip` table first."""
    if os.environ.get("UV_CONFIG_FILE"):
        found = [_read(Path(os.environ["UV_CONFIG_FILE"]))]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        found = []
    else:
        folders = (Path.cwd(), *Path.cwd().parents)
        files = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
        project: _Settings = next(filter(None, map(_read, files)), {})
        found = [project, *(_read(Path(folder, "uv", "uv.toml")) for folder in _config_folders())]
    for settings in found:
        yield from (settings.get("pip", {}), settings)


def _config_folders() -> list[str]:
    if sys.platform == "win32":
        return [os.environ[name] for name in ("APPDATA", "PROGRAMDATA") if name in os.environ]
    user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    return [user, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]


def _read(path: Path) -> _Settings:
    """A file that is absent or is not TOML has no settings."""
    try:
        with path.open("rb") as file:
            settings = tomllib.load(file)
    except (OSError, ValueError):
        return {}
    if path.name == "pyproject.toml":
        settings = settings.get("tool", {}).get("uv", {})
    return settings


def _with_credentials(index: _Settings) -> str:
    """Its URL, with the user and password from `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`."""
    url, name = str(index.get("url", "")), re.sub(r"\W", "_", index.get("name") or "").upper()
    parts = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(parts):
        return url
    credentials = ":".join(quote(part, safe="") for part in parts).removesuffix(":")
    address = urlsplit(url)
    return address._replace(netloc=f"{credentials}@{address.netloc.rpartition('@')[2]}").geturl()
