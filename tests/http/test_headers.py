"""Headers, as clients other than the Python SDK send them."""

import httpx2
import pytest

from tests.support.agents import MODEL, THREADS, user


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["files-api-2025-04-14", THREADS], 200),
        ([THREADS, "files-api-2025-04-14, pdfs-2024-09-25"], 200),
        ([THREADS, "no-such-beta"], 400),
    ],
)
def test_every_line_of_betas_counts(emulator, lines, status):
    emulator.script({"text": "Hi."})
    headers = [("x-api-key", emulator.api_key), ("anthropic-version", "2023-06-01")]
    headers += [("anthropic-beta", line) for line in lines]
    body = {
        "model": MODEL,
        "max_tokens": 9,
        "messages": [user("Go.")],
        "thread": {"type": "create"},
    }

    response = httpx2.post(
        f"{emulator.url}/v1/messages", headers=headers, json=body, trust_env=False
    )

    assert response.status_code == status, response.text
