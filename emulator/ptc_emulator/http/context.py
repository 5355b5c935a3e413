"""What every route needs from a request: who sent it, and its body."""

import secrets
from typing import Annotated

from fastapi import Depends, Request

from ptc_emulator.emulation import Emulation
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.rules.shape import header_violations
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.workspace.workspace import Workspace


def emulation_of(request: Request) -> Emulation:
    emulation: Emulation = request.app.state.emulation
    return emulation


def key_of(request: Request) -> str:
    headers = request.headers
    scheme, _, token = headers.get("authorization", "").partition(" ")
    key = headers.get("x-api-key") or (token.strip() if scheme.lower() == "bearer" else "")
    required = emulation_of(request).settings.client_key
    if required and not secrets.compare_digest(key.encode(), required.encode()):
        raise RuleError(Violation("key-invalid" if key else "key-required"))
    return key


async def control_key(request: Request) -> str:
    """With one workspace for all keys, the control API has no need of one."""
    key, emulation = key_of(request), emulation_of(request)
    if not key and not emulation.settings.single_workspace:
        emulation.rules.refuse("key-required")
    return key


async def control_workspace(request: Request) -> Workspace:
    return emulation_of(request).workspaces.get(await control_key(request))


async def api_workspace(request: Request) -> Workspace:
    key, emulation = key_of(request), emulation_of(request)
    if not key:
        emulation.rules.refuse("key-required")
    workspace = request.scope["workspace"] = emulation.workspaces.get(key)
    workspace.verifier.requests += 1
    if key.startswith("invalid"):
        emulation.rules.refuse("key-invalid")
    return workspace


async def versioned_workspace(request: Request) -> Workspace:
    """For routes with no body to judge, which would cover the headers too."""
    workspace = await api_workspace(request)
    emulation_of(request).rules.enforce(header_violations(ApiHeaders.read(request.headers)))
    return workspace


ApiWorkspace = Annotated[Workspace, Depends(versioned_workspace)]
