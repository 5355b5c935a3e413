"""`/v1/skills`, in today's dialect and, under the old beta header, the earlier one."""

import io
import zipfile

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from ptc_emulator.conversation.request import SkillContent
from ptc_emulator.http.context import ApiWorkspace, api_headers_of
from ptc_emulator.http.files import read_form
from ptc_emulator.http.paging import Limit, PageToken, page_by_serial
from ptc_emulator.http.responses import api_headers, json_response
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.rules.skills import MAX_SKILL_BYTES, MAX_SKILL_FILES, read_upload
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.headers import OLD_SKILLS_BETA
from ptc_emulator.workspace.clock import timestamp
from ptc_emulator.workspace.skills import Skill, SkillVersion

_MAX_DISPLAY_NAME = 255

router = APIRouter(prefix="/v1/skills")


@router.post("")
async def create(request: Request, workspace: ApiWorkspace) -> Response:
    content, title = await _upload(request)
    skills = workspace.skills
    if _is_old(request) and any(skill.display_name == title for skill in skills.all()):
        raise RuleError(Violation("skill-invalid/title", title=title))
    return json_response(request, _describe(request, skills.create(content, title)))


@router.get("")
async def list_skills(
    request: Request,
    workspace: ApiWorkspace,
    limit: Limit = 20,
    page: PageToken = None,
    source: str | None = None,
) -> Response:
    skills = [skill for skill in workspace.skills.all() if source in (None, skill.source)]
    found = page_by_serial(skills, limit, page, lambda skill: _describe(request, skill))
    return _page_response(request, found)


@router.get("/{skill_id}")
async def retrieve(request: Request, workspace: ApiWorkspace, skill_id: str) -> Response:
    return json_response(request, _describe(request, workspace.skills.get(skill_id)))


@router.delete("/{skill_id}")
async def delete(request: Request, workspace: ApiWorkspace, skill_id: str) -> Response:
    skill = workspace.skills.get_own(skill_id)
    if _is_old(request) and skill.versions:
        raise RuleError(Violation("skill-unchangeable/has-versions"))
    workspace.skills.delete(skill)
    return json_response(request, {"type": "skill_deleted", "id": skill_id, "skill_id": skill_id})


@router.post("/{skill_id}/versions")
async def create_version(request: Request, workspace: ApiWorkspace, skill_id: str) -> Response:
    content, _ = await _upload(request)
    version = workspace.skills.add_version(workspace.skills.get_own(skill_id), content)
    return json_response(request, _describe_version(request, skill_id, version))


@router.get("/{skill_id}/versions")
async def list_versions(
    request: Request,
    workspace: ApiWorkspace,
    skill_id: str,
    limit: Limit = 20,
    page: PageToken = None,
) -> Response:
    versions = workspace.skills.get(skill_id).versions[::-1]
    found = page_by_serial(
        versions, limit, page, lambda version: _describe_version(request, skill_id, version)
    )
    return _page_response(request, found)


@router.get("/{skill_id}/versions/{wanted}")
async def retrieve_version(
    request: Request, workspace: ApiWorkspace, skill_id: str, wanted: str
) -> Response:
    version = workspace.skills.get_version(skill_id, wanted)
    return json_response(request, _describe_version(request, skill_id, version))


@router.delete("/{skill_id}/versions/{wanted}")
async def delete_version(
    request: Request, workspace: ApiWorkspace, skill_id: str, wanted: str
) -> Response:
    skill = workspace.skills.get_own(skill_id)
    if wanted == "latest":  # Only an id names a version to delete.
        raise RuleError(Violation("skill-not-found/version", id=skill_id, version=wanted))
    version = workspace.skills.get_version(skill_id, wanted)
    if len(skill.versions) == 1 and not _is_old(request):
        raise RuleError(Violation("skill-unchangeable/last-version"))
    skill.versions.remove(version)
    deleted = {"type": "skill_version_deleted", "id": wanted, "skill_version_id": wanted}
    return json_response(request, deleted)


@router.get("/{skill_id}/versions/{wanted}/content")
async def download(
    request: Request, workspace: ApiWorkspace, skill_id: str, wanted: str
) -> Response:
    content = workspace.skills.get_version(skill_id, wanted).content
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, data in content.files.items():
            zipped.writestr(f"{content.name}/{path}", data)
    disposition = {"content-disposition": f'attachment; filename="{content.name}.zip"'}
    response = Response(archive.getvalue(), headers=disposition, media_type="application/zip")
    response.raw_headers += api_headers(request)
    return response


async def _upload(request: Request) -> tuple[SkillContent, str | None]:
    """The uploaded skill, and the name to show for it if one was given."""
    too_large = Violation("body-too-large/skill")
    async with read_form(request, MAX_SKILL_BYTES, too_large, MAX_SKILL_FILES) as form:
        parts = {}
        for index, part in enumerate([*form.getlist("files[]"), *form.getlist("files")]):
            if not isinstance(part, UploadFile):
                raise RuleError(Violation("skill-invalid/no-filename", index=index))
            parts[part.filename or ""] = await part.read()
        field = "display_title" if _is_old(request) else "display_name"
        title = str(form.get(field) or "") or None
    if not parts:
        raise RuleError(Violation("field-required", path="files[]"))
    if title and len(title) > _MAX_DISPLAY_NAME:
        reason = f"String should have at most {_MAX_DISPLAY_NAME} characters"
        raise RuleError(Violation("field-invalid", path=field, reason=reason))
    return read_upload(parts, old_dialect=_is_old(request)), title


def _describe(request: Request, skill: Skill) -> Json:
    latest = skill.version("latest")
    if _is_old(request):
        label = latest and latest.label
        own: Json = {
            "display_title": skill.display_name,
            "latest_version": label,
            "source": skill.source,
        }
    else:
        own = {
            "display_name": skill.display_name,
            "source": {"type": skill.source},
            "latest_version_id": latest and latest.id,
        }
    dates = {"created_at": timestamp(skill.created_at), "updated_at": timestamp(skill.updated_at)}
    return {"type": "skill", "id": skill.id, **own, **dates}


def _describe_version(request: Request, skill_id: str, version: SkillVersion) -> Json:
    described = {
        "type": "skill_version",
        "id": version.id,
        "skill_id": skill_id,
        "name": version.content.name,
        "description": version.content.description,
        "created_at": timestamp(version.created_at),
    }
    if _is_old(request):
        old_id = version.id.replace("skver", "skill_version", 1)
        described |= {"id": old_id, "version": version.label, "directory": version.content.name}
    return described


def _page_response(request: Request, page: Json) -> Response:
    more = {"has_more": page["next_page"] is not None} if _is_old(request) else {}
    return json_response(request, page | more)


def _is_old(request: Request) -> bool:
    return OLD_SKILLS_BETA in api_headers_of(request).betas
