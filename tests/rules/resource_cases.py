"""Skills and batches."""

import httpx2

from tests.rules.cases import OURS, case
from tests.support.agents import CODE, MODEL, send, user
from tests.support.skills import OLD, manifest, skill_files, upload, zipped

BATCHES = "/v1/messages/batches"
PARAMS = {"model": MODEL, "max_tokens": 99, "messages": [user("Go.")]}
PPTX = {"skills": [{"type": "anthropic", "skill_id": "pptx"}]}
INVALID_FILES = {
    "SKILL.md must start with YAML front matter between `---` lines": b"# Tides",
    "SKILL.md:2: this is not UTF-8 <more>": b"---\nname: \xff\n---",
    "`name` must have <more>": manifest("claude-tides"),
    "`description` must have <more>": manifest(description="<b>Tides</b>"),
}


def on_a_skill(method, path, betas=()):
    def act(server):
        skill = upload(server).json()
        url = f"/v1/skills/{skill['id']}{path.format(**skill)}"
        return send(server, method, url, betas=betas)

    return act


def create_batch(server, *custom_ids, **params):
    requests = [{"custom_id": each, "params": PARAMS | params} for each in custom_ids]
    return send(server, "POST", BATCHES, json={"requests": requests})


def on_a_batch(method, path=""):
    return lambda server: send(
        server, method, f"{BATCHES}/{create_batch(server, 'a').json()['id']}{path}"
    )


def batch_line(**params):
    """Sends one request in a batch, and gives its result as if it had come on its own."""

    def act(server):
        url = f"{BATCHES}/{create_batch(server, 'a', **params).json()['id']}/results"
        server.advance(60)
        result = send(server, "GET", url).json()["result"]
        if result["type"] == "succeeded":
            return httpx2.Response(200, json=result["message"])
        assert result["error"]["error"].pop("details") == {"error_visibility": "user_facing"}
        body = result["error"] | {"request_id": "none"}
        return httpx2.Response(400, json=body, headers={"request-id": "none"})

    return act


CASES = [
    case(
        "skills-without-code",
        "container: skills can only be used when a code execution tool is enabled",
        container=PPTX,
    ),
    case(
        "skills-without-code/beta",
        "Skills beta requires the code_execution tool to be included in the request.",
        betas=OLD,
    ),
    case(
        "skill-not-found",
        "Skill not found: skill_1",
        lambda server: send(server, "GET", "/v1/skills/skill_1"),
        status=404,
    ),
    case(
        "skill-not-found/version",
        "Version latest of skill <id> was not found <more>",
        on_a_skill("DELETE", "/versions/latest"),
        status=404,
    ),
    case(
        "skill-not-found/in-message",
        "Skill not found: pptx",
        tools=[CODE],
        container={"skills": [{"type": "custom", "skill_id": "pptx"}]},
    ),
    *(
        case(
            "skill-invalid",
            f"files: {reason}{OURS}",
            lambda server, content=content: upload(server, [("SKILL.md", content)]),
        )
        for reason, content in INVALID_FILES.items()
    ),
    case(
        "skill-invalid",
        f"files: '../x' is not a path inside the skill{OURS}",
        lambda server: upload(server, zipped([*skill_files(), ("../x", b"")])),
    ),
    case(
        "skill-invalid",
        "files: the zip archive can't be read: <more>",
        lambda server: upload(server, [("skill.zip", zipped(skill_files())[0][1][:-30])]),
    ),
    case(
        "body-too-large/skill",
        "Request exceeds the maximum size. The Skills API accepts requests up to 30MBs.",
        lambda server: upload(server, zipped([*skill_files(), ("tides/big", bytes(32_000_000))])),
        status=413,
    ),
    case(
        "skill-invalid/no-filename",
        "files[].0: Expected UploadFile, received: <class 'str'>",
        lambda server: upload(server, [(None, manifest())]),
    ),
    *(
        case(
            "skill-invalid/misplaced",
            "SKILL.md file must be exactly in the top-level folder.",
            lambda server, folder=folder, betas=betas: upload(
                server, skill_files(folder), "", betas
            ),
        )
        for folder, betas in (("skills/tides/", ()), ("", OLD))
    ),
    case(
        "skill-invalid/folder",
        "The folder name 'sea' must match the skill name 'tides' in SKILL.md.",
        lambda server: upload(server, skill_files("sea/"), betas=OLD),
    ),
    case(
        "skill-invalid/title",
        "Skill cannot reuse an existing display_title: Tides",
        lambda server: [upload(server, betas=OLD, display_title="Tides") for _ in range(2)][1],
    ),
    case(
        "skill-invalid/renamed",
        "Skill name 'waves' in SKILL.md must be consistent across all versions for a given "
        "`skill_id`. Expected 'tides'.",
        lambda server: upload(
            server, skill_files(name="waves"), f"/{upload(server).json()['id']}/versions"
        ),
    ),
    case(
        "skill-unchangeable",
        f"Skill pdf is built in, and is read-only{OURS}",
        lambda server: send(server, "DELETE", "/v1/skills/pdf"),
    ),
    case(
        "skill-unchangeable/has-versions",
        "Cannot delete skill with existing versions. Delete all versions first.",
        on_a_skill("DELETE", "", OLD),
    ),
    case(
        "skill-unchangeable/last-version",
        f"A skill must keep at least one version{OURS}",
        on_a_skill("DELETE", "/versions/{latest_version_id}"),
    ),
    case(
        "field-invalid",
        "requests: List should have at least 1 item after validation, not 0",
        create_batch,
    ),
    case(
        "field-invalid",
        "requests.1.custom_id: String should have at most 64 characters",
        lambda server: create_batch(server, "a", "b" * 65),
    ),
    case(
        "field-invalid",
        "requests.0.custom_id: String should match pattern '^[a-zA-Z0-9_-]{1,64}$'",
        lambda server: create_batch(server, "a b"),
    ),
    case(
        "batch-id-repeated",
        "requests: custom_id's must be unique within a batch. Duplicate custom_id found: b",
        lambda server: create_batch(server, "a", "b", "b"),
    ),
    case(
        "batch-option",
        "`stream=True` is not supported in the Message Batches API",
        batch_line(stream=True),
    ),
    case(
        "batch-option/field",
        f"thread: not supported in the Message Batches API{OURS}",
        batch_line(thread={"type": "create"}),
    ),
    case(
        "batch-option/max-tokens",
        "max_tokens: must be greater than or equal to 1",
        batch_line(max_tokens=0),
    ),
    case(
        "batch-not-found",
        "Message Batch msgbatch_1 not found.",
        lambda server: send(server, "GET", f"{BATCHES}/msgbatch_1"),
        status=404,
    ),
    case(
        "batch-not-found/results",
        "Message Batch <id> has no available results.",
        on_a_batch("GET", "/results"),
        status=404,
    ),
    case(
        "batch-in-progress",
        "In progress batches cannot be deleted. Consider canceling the batch instead.",
        on_a_batch("DELETE"),
    ),
]
