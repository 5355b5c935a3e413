"""The skills that a request puts in its container."""

from collections.abc import Sequence
from typing import NamedTuple

from ptc_emulator.wire.blocks import Json

MANIFEST = "SKILL.md"


class SkillContent(NamedTuple):
    name: str
    description: str
    files: dict[str, bytes]  # By their paths inside the skill's folder.

    @property
    def folder(self) -> str:
        return f"/skills/{self.name}"


class LoadedSkill(NamedTuple):
    reference: Json  # As `container.skills` reports it, with its version resolved.
    content: SkillContent


def skills_prompt(skills: Sequence[LoadedSkill]) -> str:
    """What the model is told of them."""
    if not skills:
        return ""
    lines = (f"- {each.name}: {each.description} ({each.folder}/{MANIFEST})" for _, each in skills)
    return "\n".join([f"These skills are in the container. Read a {MANIFEST} to use one.", *lines])
