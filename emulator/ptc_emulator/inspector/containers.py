"""Containers as the page shows them."""

from collections.abc import Iterable

from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.containers import Container
from ptc_emulator.workspace.lifecycle import State
from ptc_emulator.workspace.workspace import Workspace

_MAX_LISTED = 500
_ORDER = (State.RUNNING, State.SUSPENDED, State.TIMED_OUT, State.IDLE, State.LATE, State.DROPPED)


def list_containers(workspaces: Iterable[Workspace]) -> list[Json]:
    """The busiest first, so that the limit cuts off only what nobody is waiting for."""
    pairs = [(each, container) for each in workspaces for container in each.containers.all()]
    pairs.sort(key=lambda pair: _ORDER.index(pair[1].state))
    return [describe_container(*pair) for pair in pairs[:_MAX_LISTED]]


def describe_container(workspace: Workspace, container: Container) -> Json:
    seconds_left = container.expires_at - workspace.clock.now()
    return {
        "id": container.id,
        "workspace": workspace.label,
        "conversation": container.used_by.id,
        "state": container.state,
        "waiting": len(container.cell.waiting) if container.cell else 0,
        "seconds_left": seconds_left if can_expire(container) else None,
    }


def can_expire(container: Container) -> bool:
    return not container.holders and container.state in (
        State.IDLE,
        State.SUSPENDED,
        State.TIMED_OUT,
    )
