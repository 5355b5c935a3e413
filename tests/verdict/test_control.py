"""What the control API works out for every client, and what a reset leaves of it."""

import base64

from tests.support.agents import Chat, error_of, message_of, post, send, tool, user
from tests.support.verdicts import control, notices

DONE = {"text": "Done."}


def test_a_reset_hides_only_the_problems_that_were_read(workspace):
    emulator = workspace(seed=20)
    post(emulator, messages=[user("read")])
    control(emulator, "verify")
    post(emulator, messages=[user("unread")])
    control(emulator, "verify", everywhere="true")
    control(emulator, "usage")
    control(emulator, "reset", {})
    assert control(emulator, "verify")["ok"]
    everywhere = control(emulator, "verify", everywhere="true")
    [problem] = everywhere["problems"]
    assert ("'unread'" in problem["message"], everywhere["requests"]) == (True, 2)


def test_a_reset_during_an_audit_keeps_its_record(emulator):
    control(emulator, "plan", {})
    post(emulator)
    emulator.script(DONE, match={"user": "never"})
    control(emulator, "reset", {})
    emulator.script(DONE)
    post(emulator)
    verdict = control(emulator, "verify")
    assert [each["kind"] for each in verdict["problems"]] == ["script_miss", "unreached_steps"]
    assert verdict["requests"] == len(control(emulator, "requests")["requests"]) == 2
    assert control(emulator, "plan", points="true")["points"]
    control(emulator, "reset", {}, final="true")
    assert (
        control(emulator, "journal")["entries"]
        == control(emulator, "plan", points="true")["points"]
        == []
    )


def test_expectations(emulator):
    post(emulator)
    assert control(emulator, "verify", expect="script_miss")["ok"]
    verdict = control(emulator, "verify", expect=["script_miss", "code_failed:bash"])
    assert verdict["complaints"] == ["code_failed:bash was expected, and did not happen."]
    assert (verdict["ok"], verdict["problems"][0]["expected"]) == (False, True)
    assert "no kind of problem" in error_of(
        send(emulator, "GET", "/_emulator/verify?expect=x"), 422
    )


def test_requests_under_another_key(workspace):
    ours, another_test, earlier, service = (workspace(seed=21) for _ in range(4))
    post(earlier)
    for test in (ours, another_test):
        test.script(DONE)
    post(another_test)
    assert "ANTHROPIC_BASE_URL" in control(ours, "verify")["complaints"][0]
    post(service)
    verdict = control(ours, "verify")
    assert "another API key" in verdict["complaints"][0]
    assert "another API key" in verdict["causes"][0]
    assert (verdict["other_keys"], service.api_key in str(verdict)) == (1, False)


def test_a_stopped_request_is_a_problem_without_its_secrets(emulator):
    for _ in range(2):
        control(
            emulator, "escaped", {"url": "https://me:secret@api.example/v1/messages?key=secret"}
        )
    [complaint] = control(emulator, "verify")["complaints"]
    assert complaint.startswith("escaped_request: A request to api.example/v1/messages was stopped")
    assert "secret" not in complaint


def test_usage_calls_and_executions(emulator):
    emulator.script({"code": "print(await lookup({'key': 1}))"}, DONE)
    chat = Chat(emulator, tools=[tool()])
    usages = [chat.send()["usage"], chat.answer("found")["usage"]]
    total = control(emulator, "usage")
    assert total == {name: sum(each[name] for each in usages) for name in total}
    assert total == control(emulator, "verify")["usage"]
    assert total["input_tokens"] > total["output_tokens"] > 0
    [call] = control(emulator, "calls")["calls"]
    assert (call["input"], call["from_code"], call["result"]) == ({"key": 1}, True, "found")
    assert control(emulator, "executions")["stdout"] == "found\n"


def test_script_files_are_parsed_by_the_server(emulator):
    def files(text):
        content = base64.b64encode(text.encode("utf-16")).decode()
        return {"files": [{"name": "a.yaml", "content": content}]}

    refused = send(emulator, "POST", "/_emulator/script_files", json=files("steps:\n- txt: é"))
    assert "a.yaml:2" in error_of(refused, 422)
    control(emulator, "script_files", files("steps:\n- text: Café # 12 is closed"))
    assert message_of(post(emulator))["content"][0]["text"] == "Café"
    assert "a.yaml:2" in notices(emulator)["script"]
