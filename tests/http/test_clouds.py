"""The SDK's cloud clients, pointed at the emulator by hand."""

import anthropic
import pytest

from tests.support.agents import CODE, user

LOOKUP = {"name": "lookup", "input_schema": {"type": "object"}, "allowed_callers": [CODE["type"]]}
REQUEST = {"model": "claude-sonnet-4-6", "max_tokens": 99, "messages": [user("Go.")]}
GOOGLE_PATH = "/v1/projects/p/locations/global/workspaces/w/invoke"


def client_of(emulator, name, path=""):
    key = emulator.api_key
    options = {
        "AWS": {"api_key": key, "workspace_id": "w"},
        "GoogleCloud": {"token_provider": lambda: key},
        "Vertex": {"access_token": key, "region": "global", "project_id": "p"},
        "Bedrock": {"api_key": key, "aws_region": "us-east-1"},
    }.get(name, {"api_key": key})
    http = anthropic.DefaultHttpxClient(trust_env=False, verify=False)
    build = getattr(anthropic, f"Anthropic{name}")
    return build(base_url=emulator.url + path, http_client=http, **options)


@pytest.mark.parametrize(
    ("name", "path"),
    [("AWS", ""), ("Foundry", ""), ("Foundry", "/anthropic"), ("GoogleCloud", GOOGLE_PATH)],
)
def test_those_that_run_code_complete_a_conversation(emulator, name, path):
    emulator.script({"code": "print(await lookup({}))"}, {"text": "{{ stdout | trim }}!"})
    messages = client_of(emulator, name, path).messages
    request = REQUEST | {"tools": [CODE, LOOKUP]}
    first = messages.create(**request)
    result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "Found"}
    request["messages"] = [
        user("Go."),
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    with messages.stream(**request, container=first.container.id) as stream:
        assert stream.get_final_text() == "Found!"
    emulator.check()


UNSUPPORTED = f"tool type '{CODE['type']}' is not supported for this model"
UNKNOWN_TAG = f"tools.1: Input tag '{CODE['type']}' found using 'type' does not match any of"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "path", "model", "message"),
    [
        ("Bedrock", "", "us.anthropic.claude-opus-4-8", UNSUPPORTED),
        ("Bedrock", "", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", UNKNOWN_TAG),
        ("Bedrock", "", "arn:aws:bedrock:us-east-1:1:inference-profile/mine", UNSUPPORTED),
        ("BedrockMantle", "/anthropic", "anthropic.claude-opus-5", UNSUPPORTED),
        ("Vertex", "/v1", "claude-sonnet-4-5@20250929", UNKNOWN_TAG),
    ],
)
def test_the_others_are_refused(emulator, name, path, model, message, stream):
    create = client_of(emulator, name, path).messages.create
    request = REQUEST | {"model": model, "stream": stream}
    with pytest.raises(anthropic.BadRequestError) as refusal:
        create(**request, tools=[LOOKUP, CODE])
    body = refusal.value.body
    assert (body if name == "Bedrock" else body["error"])["message"].startswith(message)
    with pytest.raises(anthropic.UnprocessableEntityError, match=r"ptc-emulator: .* runs no code"):
        create(**request)


def test_the_access_key_of_an_aws_signature_names_the_workspace(emulator):
    emulator.script({"text": "Hi."})
    scope = f"{emulator.api_key}/20270101/us-east-1/aws-external-anthropic/aws4_request"
    headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=00"}
    client = emulator.client(api_key="unused", default_headers=headers)
    assert client.messages.create(**REQUEST).content[0].text == "Hi."
