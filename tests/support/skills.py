"""Skills to upload."""

import io
import zipfile

from tests.support.agents import send

OLD = ["skills-2025-10-02"]


def manifest(name="tides", description="Tide tables."):
    return f"---\nname: {name}\ndescription: {description}\n---\nRun scripts/next.py.\n".encode()


def skill_files(folder="tides/", name="tides", says="high"):
    """As the SDK takes them."""
    script = f"#!/usr/bin/env python3\nprint('{says}')\n".encode()
    return [(f"{folder}SKILL.md", manifest(name)), (f"{folder}scripts/next.py", script)]


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        for path, data in files:
            opened.writestr(path, data)
    return [("skill.zip", archive.getvalue())]


def upload(emulator, files=None, path="", betas=(), **fields):
    parts = [("files[]", each) for each in files or skill_files()]
    return send(emulator, "POST", f"/v1/skills{path}", betas=betas, files=parts, data=fields)
