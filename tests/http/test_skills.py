"""Skills: their API in both dialects, and their files in a container."""

import io
import zipfile

import pytest

from tests.support import sandboxes
from tests.support.agents import CODE, MODEL, Chat, post, results_in, send, user
from tests.support.skills import OLD, manifest, skill_files, upload, zipped
from tests.support.upstream import says


def custom(skill, **version):
    return {"skills": [{"type": "custom", "skill_id": skill.id, **version}]}


@pytest.fixture
def confined(emulator):
    sandboxes.require("local" if sandboxes.best() == "unconfined" else sandboxes.best())
    return emulator


def test_a_skills_life(emulator):
    client = emulator.client()
    skill = client.skills.create(files=skill_files())
    assert (skill.display_name, skill.source.type) == ("tides", "custom")
    emulator.advance(5)
    second = client.skills.versions.create(skill.id, files=zipped(skill_files("", says="low")))
    assert (second.name, second.description) == ("tides", "Tide tables.")
    updated = client.skills.retrieve(skill.id)
    assert (updated.latest_version_id, updated.updated_at > skill.updated_at) == (second.id, True)
    versions = [each.id for each in client.skills.versions.list(skill.id, limit=1)]
    assert versions == [second.id, skill.latest_version_id]
    listed = [each.id for each in client.skills.list(limit=2)]
    assert listed == [skill.id, "pptx", "xlsx", "docx", "pdf"]
    assert [each.id for each in client.skills.list(source="custom")] == [skill.id]

    archive = client.beta.skills.versions.download("latest", skill_id=skill.id).read()
    assert b"low" in zipfile.ZipFile(io.BytesIO(archive)).read("tides/scripts/next.py")
    client.skills.versions.delete(second.id, skill_id=skill.id)
    assert client.skills.retrieve(skill.id).latest_version_id == skill.latest_version_id
    assert client.skills.delete(skill.id).skill_id == skill.id
    assert list(client.skills.list(source="custom")) == []


def test_the_old_dialect(emulator):
    skill = upload(emulator, betas=OLD, display_title="Tides").json()
    assert (skill["display_title"], skill["source"]) == ("Tides", "custom")
    path = f"/v1/skills/{skill['id']}"
    listing = send(emulator, "GET", f"{path}/versions", betas=OLD).json()
    (version,) = listing["data"]
    assert (version["version"], version["directory"]) == (skill["latest_version"], "tides")
    assert (version["id"][:16], listing["has_more"]) == ("skill_version_01", False)
    for each in (f"{path}/versions/{version['version']}", path):
        assert send(emulator, "DELETE", each, betas=OLD).status_code == 200


@pytest.mark.parametrize(
    "files",
    [
        [("SKILL.md", b"\xef\xbb\xbf" + manifest().replace(b"\n", b"\r\n"))],
        zipped([*skill_files(), ("__MACOSX/tides/._SKILL.md", b"")]),
        zipped([("tides\\SKILL.md", manifest(description=">\n  Tide\n  tables."))]),
    ],
    ids=["a BOM and CRLF", "zipped on a Mac", "zipped on Windows"],
)
def test_skills_as_people_save_them(emulator, files):
    skills = emulator.client().skills
    version = skills.versions.retrieve("latest", skill_id=skills.create(files=files).id)
    assert (version.name, version.description) == ("tides", "Tide tables.")


@pytest.mark.parametrize("stream", [False, True])
def test_a_skills_scripts_run_and_go_with_their_container(on_each_sandbox, stream):
    emulator = on_each_sandbox
    skill = emulator.client().skills.create(files=skill_files())
    view = {"command": "view", "path": "/skills/tides/SKILL.md"}
    emulator.script({"editor": view}, {"bash": "/skills/tides/scripts/next.py"}, {"text": "Done."})
    chat = Chat(emulator, tools=[CODE], container=custom(skill), stream=stream)
    if emulator.health()["sandbox"] == "unconfined":
        assert "is not emulated" in chat.post().text
        return
    viewed, ran = results_in(chat.send())
    assert (viewed["content"], ran["stdout"]) == (manifest().decode(), "high\n")
    resolved = custom(skill, version=skill.latest_version_id)
    assert chat.last["container"]["skills"] == resolved["skills"]
    assert "loaded tides" in emulator.timeline()

    emulator.reset()
    emulator.script({"bash": "ls /skills"}, {"text": "Done."})
    assert results_in(Chat(emulator, tools=[CODE]).send())[0]["stdout"] == ""


def test_a_version_can_be_pinned_and_a_new_one_replaces_the_old_files(confined):
    skills = confined.client().skills
    skill = skills.create(files=[*skill_files(), ("tides/old.txt", b"")])
    skills.versions.create(skill.id, files=skill_files(says="low"))
    step = {"bash": "cd /skills/tides; python3 scripts/next.py; ls *.txt; true"}
    confined.script(step, {"text": "One."}, step, {"text": "Two."})
    chat = Chat(confined, tools=[CODE], container=custom(skill, version=skill.latest_version_id))
    assert results_in(chat.send())[0]["stdout"] == "high\nold.txt\n"
    latest = {"id": chat.body["container"], **custom(skill)}
    assert results_in(chat.send(user("Again."), container=latest))[0]["stdout"] == "low\n"


def test_a_built_in_skills_stand_in_says_so_and_makes_its_file(confined):
    create = 'python /skills/xlsx/scripts/create.py "$OUTPUT_DIR/a.xlsx" Tides high'
    confined.script({"bash": f"cat /skills/xlsx/SKILL.md; {create}"}, {"text": "Done."})
    client = confined.client()
    xlsx = {"type": "anthropic", "skill_id": "xlsx", "version": "latest"}
    response = client.messages.create(
        model=MODEL,
        max_tokens=999,
        tools=[CODE],
        container={"skills": [xlsx]},
        messages=[user("Go.")],
    )
    assert response.container.skills[0].version == "20251013"
    (run,) = confined.executions
    assert "ptc-emulator's stand-in" in run.stdout
    workbook = client.files.download(run.files["a.xlsx"]).read()
    assert "xl/workbook.xml" in zipfile.ZipFile(io.BytesIO(workbook)).namelist()


def test_a_live_model_is_told_of_the_skills(live, upstream):
    skill = live.client().skills.create(files=skill_files())
    upstream.will(says("Fine."))
    post(live, tools=[CODE], container=custom(skill))
    assert "tides: Tide tables. (/skills/tides/SKILL.md)" in str(upstream.bodies[-1]["system"])


def test_skills_count_as_input_and_a_change_breaks_the_cache(emulator):
    emulator.script({"text": "Fine."})

    def usage(*names):
        skills = [{"type": "anthropic", "skill_id": name} for name in names]
        body = {"container": {"skills": skills}, "cache_control": {"type": "ephemeral"}}
        counts = post(emulator, tools=[CODE], **body).json()["usage"]
        return counts["cache_creation_input_tokens"], counts["cache_read_input_tokens"]

    one, again, two = usage("pdf"), usage("pdf"), usage("pdf", "docx")
    assert (again, two[1]) == ((0, one[0]), 0)
    assert two[0] > one[0]
