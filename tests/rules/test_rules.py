"""Each rule over HTTP: its refusal, its place in the order, and the request with the rule off."""

import re

import pytest

from ptc_emulator import Emulator
from ptc_emulator.rules.catalog import ESSENTIAL_RULES, catalog, rules_by_id
from tests.rules import (
    attachment_cases,
    context_cases,
    history_cases,
    option_cases,
    request_cases,
    resource_cases,
    structured_cases,
    tool_cases,
)
from tests.rules.cases import CALL, FILTERED_SEARCH, MARKER, NEW_VERSION, SEARCH, said, text
from tests.support.agents import (
    CODE,
    Chat,
    assistant,
    direct_tool,
    error_of,
    message_of,
    post,
    result,
    tool,
    user,
)

MODULES = (
    request_cases,
    option_cases,
    tool_cases,
    structured_cases,
    history_cases,
    attachment_cases,
    context_cases,
    resource_cases,
)
CASES = [case for module in MODULES for case in module.CASES]
ACCEPTED = {
    name: body for module in MODULES for name, body in getattr(module, "ACCEPTED", {}).items()
}
OPTIONAL_RULES = sorted(rules_by_id().keys() - ESSENTIAL_RULES)
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
}
CODES = {
    "thread-not-found": "thread_not_found",
    "thread-already-continued": "thread_already_continued",
    "thread-in-flight": "thread_continue_in_flight",
    "thread-mismatch": "thread_fingerprint_mismatch",
    "compaction-empty": "compaction_nothing_to_summarize",
    "compaction-unfinished-turn": "compaction_incomplete_turn",
    "compaction-misplaced": "compaction_block_misplaced",
    "compaction-ambiguous": "compaction_block_ambiguous",
    "compaction-altered": "compaction_signature_invalid",
    "compaction-altered/content": "compaction_content_mismatch",
    "compaction-altered/tool-changes": "compaction_tool_changes_mismatch",
    "tool-change-unknown": "tool_reference_unresolved",
    "tool-name-conflict": "tool_name_conflict",
    "tool-changes-too-large": "available_tools_limit_exceeded",
}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.rule for case in cases])


def agreeable(emulator, **step):
    emulator.script(*[{"text": "Fine.", **step}] * 4, mcp={"shop": []})
    return emulator


def test_every_cause_of_a_refusal_has_a_case():
    refusals = {name for name, rule in catalog().items() if not rule.notice}
    needs_its_own_server = {"key-invalid/not-the-clients"}
    assert {case.rule for case in CASES} == refusals - needs_its_own_server


@each(CASES)
def test_a_violation_gets_the_real_answer_and_the_journal_gets_the_fix(emulator, case):
    response = case.send(agreeable(emulator))

    pattern = re.escape(case.message).replace("<id>", r"\w+_01\w{22}").replace("<more>", ".+")
    message = error_of(response, case.status)
    assert message == case.message or re.fullmatch(pattern, message), message
    details = {"details": {"error_code": code}} if (code := CODES.get(case.rule)) else {}
    error = {"type": ERROR_TYPES[case.status], "message": message, **details}
    assert response.json()["error"] == error
    if case.status != 401:  # Those requests belong to no workspace of ours.
        [entry] = [entry for entry in emulator.journal() if entry["kind"] == "error"]
        rule = catalog()[case.rule]
        assert entry["rule"] == rule.id
        assert re.fullmatch(re.sub(r"\\{\w+\\}", "[^{}]+", re.escape(rule.hint)), entry["hint"])


@each([case for case in CASES if catalog()[case.rule].id in OPTIONAL_RULES])
def test_with_the_rule_off_the_request_is_served(workspace, case):
    emulator = workspace(allow=",".join(OPTIONAL_RULES), single_workspace=True)
    # An answer that is cut short need not fit an output format.
    response = case.send(agreeable(emulator, stop_reason="max_tokens"))
    assert response.status_code == case.when_allowed, response.text


def test_allowing_one_rule_leaves_the_others(workspace):
    emulator = agreeable(workspace(allow="text-empty"))
    message_of(post(emulator, messages=said(text(""))))
    assert "`tool_use` ids were found" in error_of(post(emulator, messages=said(text(""), CALL)))


@pytest.mark.parametrize(
    ("rule", "reason"), [("json-invalid", "nothing can be run"), ("text", "there is no rule")]
)
def test_some_rules_cannot_be_allowed(rule, reason):
    with pytest.raises(Exception, match=reason), Emulator(allow=rule):
        pass


def test_of_several_mistakes_the_real_api_s_first_wins(emulator):
    in_order = [
        *("model", "tool_choice", "tools", "messages", "system", "thinking", "output_config"),
        *("cache_control", "max_tokens", "metadata", "stop_sequences", "temperature"),
        *("service_tier", "top_k", "top_p", "stream", "container", "inference_geo", "unknown"),
    ]
    later = {"messages": said(CALL), "container": "container_1"}
    for index, field in enumerate(in_order):
        wrong = dict.fromkeys(reversed(in_order[index:]), 7.5)
        assert re.match(rf"{field}\b", error_of(post(emulator, **later | wrong)))
    assert "`tool_use` ids were found" in error_of(post(emulator, **later))
    assert "Container identifier" in error_of(post(emulator, container="container_1"))


def test_the_key_comes_before_the_version_and_the_version_before_the_body(emulator):
    no_version = {"anthropic-version": None}
    assert error_of(post(emulator, headers=no_version | {"x-api-key": None}, model=7), 401)
    assert error_of(post(emulator, headers=no_version, model=7)).startswith("anthropic-version")


NEAR_MISSES = {
    "a model newer than the table": {"model": "claude-opus-9", "messages": said(text("{"))[:2]},
    "prefill before 4.6": {"model": "claude-haiku-4-5", "messages": said(text("{"))[:2]},
    "an empty final assistant message": {"messages": [user("Go."), assistant([])]},
    "whitespace before a call": {"messages": said(text(" "), CALL, then=[result(CALL)])},
    "text after results": {"messages": said(CALL, then=[result(CALL), text("And?")])},
    "results in two messages": {
        "messages": [
            *said(CALL, history_cases.OTHER_CALL, then=[result(CALL)]),
            user([result(history_cases.OTHER_CALL)]),
        ]
    },
    "an empty result": {"messages": said(CALL, then=[result(CALL, "")])},
    "a later system message": {
        "model": "claude-opus-4-8",
        "messages": [user("Go."), {"role": "system", "content": "Now."}],
    },
    "a signature that is not ours": {"messages": said(history_cases.THOUGHT, text("So."))},
    "four cache markers": {"messages": [user([text("Go.", **MARKER)] * 4)]},
    "sampling under the old version": {"temperature": 1, "top_k": 5},
    "citations on user text under the old version": {"messages": [user([request_cases.CITED])]},
    "citations on assistant text": {"headers": NEW_VERSION, "messages": said(request_cases.CITED)},
    "a recursive direct tool": {"tools": [direct_tool(input_schema=tool_cases.TREE)]},
    "a schema that names draft 7": {
        "tools": tool_cases.with_schema(**{"$schema": "http://json-schema.org/draft-07/schema#"})
    },
    "a pattern in Python's dialect": {
        "tools": tool_cases.with_schema(properties={"a": {"pattern": r"(?P<a>\d)\Z"}})
    },
    "a caller with no code tool": {"tools": [tool(callers=["code_execution_20260521"])]},
    "filtering beside today's code tool": {"tools": [FILTERED_SEARCH, CODE]},
    "direct search on Haiku 4.5": {
        "model": "claude-haiku-4-5",
        "tools": [FILTERED_SEARCH | {"allowed_callers": ["direct"]}, CODE],
    },
    "a wildcard in a path": {"tools": [SEARCH | {"allowed_domains": ["a.example/*/news"]}]},
    "forcing a tool that code may also call": {
        "tools": [tool(callers=["direct", "code_execution_20260120"])],
        "tool_choice": {"type": "tool", "name": "lookup"},
    },
    "a container object without an id": {"tools": [CODE], "container": {}},
    **ACCEPTED,
}


@pytest.mark.parametrize("body", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_a_near_miss_is_not_refused(emulator, body):
    assert message_of(post(agreeable(emulator), **body))["content"] == [text("Fine.")]


def test_only_the_latest_message_s_thinking_must_keep_its_place(emulator):
    first = {"thinking": "Look.", "text": "Looking.", "code": "await lookup({})"}
    emulator.script(first, {"thinking": "So.", "text": "Two."}, {"text": "Welcome."})
    chat = Chat(emulator, tools=[CODE, tool()], thinking={"type": "adaptive"})
    chat.finish()
    del chat.body["messages"][1]["content"][1]
    assert chat.send(user("Thanks."))["content"] == [text("Welcome.")]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-6"])
def test_thinking_that_comes_back_unchanged_is_accepted(emulator, model):
    response = history_cases.after_thinking(model=model)(emulator)
    assert message_of(response)["content"] == [text("Welcome.")]
