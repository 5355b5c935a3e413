"""Rules about skills: what an upload must hold, and what a request that names one must offer."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath

import yaml

from ptc_emulator.conversation.request import MANIFEST, Request, SkillContent
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.headers import OLD_SKILLS_BETA

MAX_SKILL_BYTES = 30 << 20
MAX_SKILL_FILES = 10_000

_FRONT_MATTER = re.compile(r"---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"(?!.*(anthropic|claude))[a-z0-9-]{1,64}")
_XML_TAG = re.compile(r"</?[A-Za-z][^<>]*>")
_MAX_DESCRIPTION = 1024


def skill_violations(request: Request) -> Iterator[Violation]:
    if request.toolbox.code_version is None:
        if request.skill_references:
            yield Violation("skills-without-code")
        elif OLD_SKILLS_BETA in request.headers.betas:
            yield Violation("skills-without-code/beta")


def read_upload(parts: dict[str, bytes], *, old_dialect: bool) -> SkillContent:
    """The skill in a zip, or in one part for each file. Raises `RuleError`."""
    if len(parts) == 1 and (only := next(iter(parts.values()))).startswith(b"PK"):
        parts = _unzipped(only)
    if sum(map(len, parts.values())) >= MAX_SKILL_BYTES:
        raise RuleError(Violation("body-too-large/skill"))
    paths = {_checked_path(path): data for path, data in parts.items()}
    tops = {path.parts[0] for path in paths}
    folder = "" if MANIFEST in tops or len(tops) != 1 else tops.pop()
    if PurePosixPath(folder, MANIFEST) not in paths or (old_dialect and not folder):
        raise RuleError(Violation("skill-invalid/misplaced"))
    files = {str(path.relative_to(folder)): data for path, data in paths.items()}
    name, description = _front_matter(files[MANIFEST], default_name=folder)
    if old_dialect and folder != name:
        raise RuleError(Violation("skill-invalid/folder", folder=folder, name=name))
    return SkillContent(name, description, files)


def _unzipped(archive: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as opened:
            members = [each for each in opened.infolist() if not each.is_dir()]
            size = sum(each.file_size for each in members)
            if size >= MAX_SKILL_BYTES or len(members) > MAX_SKILL_FILES:
                raise RuleError(Violation("body-too-large/skill"))
            # macOS's archiver adds a folder of its own beside the skill's.
            members = [each for each in members if not each.filename.startswith("__MACOSX/")]
            return {each.filename: opened.read(each) for each in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise _invalid(f"the zip archive can't be read: {error}") from None


def _checked_path(name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if not path.parts or path.is_absolute() or ".." in path.parts or not name.isprintable():
        raise _invalid(f"{name!r} is not a path inside the skill")
    return path


def _front_matter(manifest: bytes, default_name: str) -> tuple[str, str]:
    try:
        found = _FRONT_MATTER.match(manifest.decode("utf-8-sig"))
        fields = yaml.load(found[1], yaml.BaseLoader) if found else None
    except (UnicodeDecodeError, yaml.YAMLError, RecursionError) as error:
        raise _invalid(f"the front matter of {MANIFEST} is not YAML in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise _invalid(f"{MANIFEST} must start with YAML front matter between `---` lines")
    name, description = fields.get("name", default_name), fields.get("description")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise _invalid(
            "`name` must have 1 to 64 lowercase letters, digits and hyphens, and neither "
            "'anthropic' nor 'claude'"
        )
    text = description.strip() if isinstance(description, str) else ""
    if not 1 <= len(text) <= _MAX_DESCRIPTION or _XML_TAG.search(text):
        raise _invalid(
            f"`description` must have 1 to {_MAX_DESCRIPTION} characters, and no XML tag"
        )
    return name, text


def _invalid(reason: str) -> RuleError:
    return RuleError(Violation("skill-invalid", reason=reason))
