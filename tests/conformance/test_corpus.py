"""Each request of the corpus is accepted or refused as it was by the real API.

No script is loaded, so an accepted request ends in a 422 and nothing runs or is contacted. Run
with `-s` to see the figures for the docs.
"""

import time

import pytest

from ptc_emulator.wire.model_table import model_exists, model_info
from tests.conformance.corpus import exchanges, needs_corpus
from tests.support.agents import send

pytestmark = needs_corpus

PATHS = ("/v1/messages", "/v1/messages/count_tokens")
# Sent where the recorder kept no `anthropic-beta`, since the request may have had any of them.
LOST_BETAS = (
    "mcp-client-2025-04-04,context-management-2025-06-27,compact-2026-01-12,"
    "structured-outputs-2025-11-13,task-budgets-2026-03-13,computer-use-2025-01-24,"
    "server-side-fallback-2026-07-01,mid-conversation-tool-changes-2026-07-01"
)
# These look at values that only the real API can check, and that some recorders overwrite.
FOREIGN_VALUES = (
    "container-not-found,file-not-found,thinking-signature,thinking-data,encrypted-content,"
    "encrypted-index,encrypted-stdout"
)


def recorded(*statuses):
    return [
        each for each in exchanges() if each["url_path"] in PATHS and each["status"] in statuses
    ]


def is_gone(model):
    return not model_exists(model) or model_info(model).lifecycle(time.time()) == "retired"


@pytest.fixture
def replay(workspace):
    opened = {}

    def replay(exchange):
        """The emulator's status and error message."""
        body, status = exchange["request"], exchange["status"]
        allow = FOREIGN_VALUES if status == 200 else None
        if status != 404 and is_gone(body["model"]):
            allow = f"{FOREIGN_VALUES},model-unknown"
        if allow not in opened:
            opened[allow] = workspace(allow=allow) if allow else workspace()
        headers = {
            "anthropic-version": exchange["version"] or "2023-06-01",
            "anthropic-beta": exchange["beta"] or LOST_BETAS,
            **({"x-api-key": "sk-ant-invalid"} if status == 401 else {}),
        }
        body = body | {"stream": False} if body.get("stream") and status == 200 else body
        response = send(opened[allow], "POST", exchange["url_path"], headers=headers, json=body)
        return response.status_code, response.json().get("error", {}).get("message")

    return replay


def test_no_valid_request_is_refused(replay):
    answers = [(each, replay(each)) for each in recorded(200)]
    refused = [
        (each["repo"], each["path"], *answer)
        for each, answer in answers
        if answer[0] not in (200, 422)
    ]
    print(f"\n{len(refused)} of {len(answers)} valid requests refused")
    assert len(answers) > 1000
    assert refused == []


def test_every_refusal_has_the_real_status_and_wording(replay):
    refusals = recorded(400, 401, 404)
    different = [
        (each["repo"], each["path"], real, ours)
        for each in refusals
        if (ours := replay(each)) != (real := (each["status"], each["error"]["error"]["message"]))
    ]
    print(f"\n{len(refusals) - len(different)} of {len(refusals)} refusals are the same")
    assert len(refusals) > 20
    assert different == []
