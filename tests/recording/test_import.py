"""`ptc-emulator import`, on files made from a conversation with the emulator itself."""

import base64
import gzip
import json
from dataclasses import dataclass

import pytest
import yaml
from click.testing import CliRunner

from ptc_emulator import Emulator
from ptc_emulator.cli import main
from tests.scripts.test_script_files import alias_bomb
from tests.support.agents import (
    CODE,
    MODEL,
    Chat,
    assistant,
    direct_tool,
    events_of,
    message_of,
    text_in,
    tool,
    user,
)

PROMPT = "How much stock is left?"
TOOLS = [CODE, tool(), direct_tool()]
STEPS = [
    {
        "thinking": "Sum it.",
        "text": "Counting.",
        "code": "for key in 'ab':\n    print(await lookup({'key': key}))\n",
        "expect": {"stdout": "7\n7\n", "return_code": 0},
    },
    {"call": {"name": "ask", "input": {"key": "sure?"}}},
    {"text": "Seven of each."},
]
SCRIPT = {"name": "how-much-stock-is-left", "match": {"user": PROMPT}, "steps": STEPS}


@dataclass
class Traffic:
    requests: list
    responses: list
    history: list
    journal: list

    @property
    def messages(self):
        return [message_of(response) for response in self.responses]


@pytest.fixture(scope="module")
def traffic(servers):
    with Emulator(servers().url) as emulator:
        emulator.script(*STEPS)
        chat = Chat(emulator, PROMPT, tools=TOOLS, thinking={"type": "adaptive"}, stream=True)
        responses, more = [], []
        for _ in range(4):
            responses.append(chat.post(*more))
            chat.last = message_of(responses[-1])
            chat.body["messages"] += [*more, assistant(chat.last["content"])]
            chat.body["container"] = (chat.last["container"] or {}).get("id")
            more = [chat.results("7")]
        requests = [json.loads(response.request.content) for response in responses]
        yield Traffic(requests, responses, chat.body["messages"], emulator.journal(raw=True))
        emulator.reset()


def run_import(content, *options):
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    (runner := CliRunner()).mix_stderr = False  # As it always is from click 8.2.
    return runner.invoke(main, ["import", "-", *options], input=content)


def imported(content):
    outcome = run_import(content)
    assert outcome.exit_code == 0, outcome.output
    return list(yaml.safe_load_all(outcome.stdout))


def cassette(traffic, request, response, key="interactions"):
    secret = {"headers": {"x-api-key": ["sk-ant-api03-secret"]}}
    calls = [
        {"request": secret | request(body), "response": response(answer)}
        for body, answer in pairs(traffic)
    ]
    failure = {"request": calls[0]["request"], "response": {"body": '{"type": "error"}'}}
    download = {"request": {"body": None}, "response": {"body": {"string": b"\x89PNG\xff"}}}
    return yaml.safe_dump({key: [failure, *calls, download]})


def pairs(traffic):
    return zip(traffic.requests, traffic.responses, strict=True)


def in_base64(content):
    return base64.b64encode(content).decode()


def in_halves(content):
    return content[:40], content[40:]


def har(traffic, content):
    entries = [
        {
            "request": {"postData": {"text": json.dumps(body)}},
            "response": {"content": content(answer)},
        }
        for body, answer in pairs(traffic)
    ]
    page = {"request": {"url": "/"}, "response": {"content": {"text": "<html>"}}}
    return {"log": {"entries": [page, *entries]}}


def bedrock_stream(answer):
    chunks = (in_base64(json.dumps(event).encode()) for event in events_of(answer))
    frame = b'\0\0\x01\xff\x0b:event-type\x07\0\x05chunk{"bytes":"%s","p":"abc"}\xfe'
    return b"".join(frame % chunk.encode() for chunk in chunks)


def httprr(traffic):
    trace = b"httprr trace v1\n"
    for body, answer in pairs(traffic):
        request = b"POST /v1/messages HTTP/1.1\r\n\r\n" + json.dumps(body).encode()
        response = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"".join(
            b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (*in_halves(answer.content), b"")
        )
        trace += b"%d %d\n%s%s" % (len(request), len(response), request, response)
    return trace


WITH_REQUESTS = {
    "Ruby's VCR, binary": lambda traffic: cassette(
        traffic,
        lambda body: {"body": {"encoding": "UTF-8", "string": json.dumps(body)}},
        lambda answer: {"body": {"encoding": "ASCII-8BIT", "string": answer.content}},
        key="http_interactions",
    ).replace("!!binary", "!binary"),
    "vcrpy, from Bedrock": lambda traffic: cassette(
        traffic,
        lambda body: {"body": json.dumps(body)},
        lambda answer: {"body": {"string": bedrock_stream(answer)}},
    ),
    "vcrpy, gzipped whole": lambda traffic: gzip.compress(
        yaml.dump(
            {
                "requests": tuple({"body": json.dumps(body).encode()} for body in traffic.requests),
                "responses": [{"body": {"string": each.content}} for each in traffic.responses],
            }
        ).encode()
    ),
    "HAR": lambda traffic: har(traffic, lambda answer: {"text": answer.text}),
    "HAR, base64": lambda traffic: har(
        traffic, lambda answer: {"encoding": "base64", "text": in_base64(answer.content)}
    ),
    "HAR, Polly's chunks": lambda traffic: har(
        traffic,
        lambda answer: {
            "text": json.dumps(list(map(in_base64, in_halves(gzip.compress(answer.content)))))
        },
    ),
    "nock": lambda traffic: [
        {"scope": "", "body": body, "response": list(map(bytes.hex, in_halves(answer.content)))}
        for body, answer in pairs(traffic)
    ],
    "SDK snapshot": lambda traffic: [
        {"request": {"body": body}, "response": {"status_code": 200, "body": message_of(answer)}}
        for body, answer in pairs(traffic)
    ],
    "httpmock's documents": lambda traffic: yaml.safe_dump_all(
        {"when": {"body": json.dumps(body)}, "then": {"body": answer.text}}
        for body, answer in pairs(traffic)
    ),
    "WireMock": lambda traffic: {
        "mappings": [
            {
                "request": {"bodyPatterns": [{"equalToJson": json.dumps(body)}]},
                "response": {"jsonBody": message_of(answer)},
            }
            for body, answer in pairs(traffic)
        ]
    },
    "httprr": httprr,
    "entries with chunks": lambda traffic: {
        "entries": [
            {
                "request": {"body": {"kind": "json", "value": body}},
                "response": {"body": {"kind": "sse", "chunks": answer.text.split("\n\n")}},
            }
            for body, answer in pairs(traffic)
        ]
    },
    "messages array": lambda traffic: traffic.history,
    "request body": lambda traffic: traffic.requests[-1] | {"messages": traffic.history},
    "journal": lambda traffic: {"entries": traffic.journal, "dropped": 0},
    "journal entries": lambda traffic: traffic.journal,
    "journal as JSON Lines": lambda traffic: "\n".join(map(json.dumps, traffic.journal)),
    "vcrpy": lambda traffic: cassette(
        traffic,
        lambda body: {"body": json.dumps(body)},
        lambda answer: {"body": {"string": answer.text}},
    ),
    "vcrpy, compressed": lambda traffic: cassette(
        traffic,
        lambda body: {"body": json.dumps(body)},
        lambda answer: {"body": {"string": gzip.compress(answer.content)}},
    ),
    "vcrpy, parsed": lambda traffic: cassette(
        traffic,
        lambda body: {"parsed_body": body},
        lambda answer: {"parsed_body": message_of(answer)},
    ),
    "Ruby's VCR": lambda traffic: cassette(
        traffic,
        lambda body: {"body": {"encoding": "UTF-8", "string": json.dumps(body)}},
        lambda answer: {"body": {"base64_string": base64.encodebytes(answer.content).decode()}},
        key="http_interactions",
    ),
    "recording": lambda traffic: {
        "exchanges": [
            {"request": {"body": body}, "response": {"status": 200, "events": events_of(answer)}}
            for body, answer in pairs(traffic)
        ]
    },
}
RESPONSES_ALONE = {
    "JSON": lambda traffic: traffic.messages,
    "JSON Lines": lambda traffic: "\n".join(map(json.dumps, traffic.messages)),
    "YAML documents": lambda traffic: yaml.safe_dump_all(traffic.messages),
    "UTF-16": lambda traffic: json.dumps(traffic.messages).encode("utf-16"),
    "stream": lambda traffic: "".join(answer.text for answer in traffic.responses),
    "events": lambda traffic: [each for answer in traffic.responses for each in events_of(answer)],
}


@pytest.mark.parametrize("save", WITH_REQUESTS.values(), ids=WITH_REQUESTS)
def test_a_saved_conversation_gives_back_what_claude_wrote(traffic, save):
    assert imported(save(traffic)) == [SCRIPT]


@pytest.mark.parametrize("save", RESPONSES_ALONE.values(), ids=RESPONSES_ALONE)
def test_responses_alone_give_a_script_without_a_match(traffic, save):
    assert imported(save(traffic)) == [{"steps": STEPS}]


def test_one_response_is_enough(traffic):
    assert imported(traffic.messages[0]) == [
        {"steps": [{name: STEPS[0][name] for name in ("thinking", "text", "code")}]}
    ]


def test_the_output_s_folder_is_made(traffic, tmp_path):
    output = tmp_path / "tests/scripts/stock.yaml"
    assert run_import(traffic.history, "-o", output).exit_code == 0
    assert "steps:" in output.read_text("utf-8")
    assert "Could not open file" in run_import(traffic.history, "-o", output / "a.yaml").stderr


def test_on_replay_the_code_runs_against_today_s_tools(traffic, emulator, tmp_path):
    assert run_import(traffic.history, "-o", tmp_path / "stock.yaml").exit_code == 0
    emulator.load(tmp_path / "stock.yaml")
    assert text_in(Chat(emulator, PROMPT, tools=TOOLS).finish("9")) == "Seven of each."
    assert emulator.stdout == "9\n9\n"
    assert [problem.kind for problem in emulator.verify().problems] == ["output_drift"]


def exchange(messages, words, message_id="msg_1", **request):
    message = {"type": "message", "id": message_id, "content": [{"type": "text", "text": words}]}
    body = {"model": MODEL, "messages": messages, **request}
    return {"request": {"body": body}, "response": {"body": message}}


def test_interleaved_conversations_and_threads_are_told_apart():
    thread = {"type": "continue", "previous_message_id": "msg_a"}
    exchanges = [
        exchange([user("Tea?")], "Green.", "msg_a"),
        exchange([user("Cake?")], "Lemon."),
        exchange([user("Milk?")], "No.", thread=thread),
        exchange([user("Cake?"), assistant("(trimmed)"), user("More?")], "Yes."),
    ]
    assert [(each["name"], each["steps"]) for each in imported({"exchanges": exchanges})] == [
        ("tea", [{"text": "Green."}, {"text": "No."}]),
        ("cake", [{"text": "Lemon."}, {"text": "Yes."}]),
    ]


def test_chats_that_share_their_examples_are_told_apart():
    examples = [user("Two?"), assistant("2")]
    exchanges = [
        exchange([*examples, user("Three?")], "3"),
        exchange([*examples, user("Four?")], "4"),
        exchange([*examples, user("Three?"), assistant("3"), user("Nine?")], "9"),
    ]
    scripts = imported({"exchanges": exchanges})
    assert ["".join(step["text"] for step in each["steps"]) for each in scripts] == ["239", "24"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_gives_the_same_script(encoding):
    saved = yaml.safe_dump([user("Café?"), assistant("Très bien.")], allow_unicode=True)
    assert imported(saved.encode(encoding)) == imported(saved)


def test_a_response_whose_request_is_lost_joins_no_finished_conversation():
    exchanges = [exchange([user("Tea?")], "Green."), exchange([], "Lemon.") | {"request": None}]
    assert [len(script["steps"]) for script in imported(exchanges)] == [1, 1]


def test_conversations_that_begin_alike_each_get_their_own_script(emulator, tmp_path):
    openings = [f"Answer briefly.\nIs {number} prime?" for number in (7, 8)]
    exchanges = [exchange([user(openings[0])], "Yes."), exchange([user(openings[1])], "No.")]
    run_import({"exchanges": exchanges}, "-o", tmp_path / "primes.yaml")
    emulator.load(tmp_path / "primes.yaml")
    assert [text_in(Chat(emulator, opening).send()) for opening in openings] == ["Yes.", "No."]


def test_conversations_that_are_imported_one_by_one_do_not_collide(emulator):
    start = "Answer as briefly as you can.\nIs 7 prime?"
    answers = {start: "Yes.", f"{start} And 8?": "No.", f"{start} And 9?": "Nor that."}
    for opening, answer in answers.items():
        [script] = imported([user(opening), assistant(answer)])
        emulator.script(*script.pop("steps"), **script)
    assert {opening: text_in(Chat(emulator, opening).send()) for opening in answers} == answers


def test_conversations_that_cannot_be_told_apart_get_a_warning():
    outcome = run_import({"exchanges": [exchange([user("Tea?")], each) for each in "AB"]})
    assert [script["name"] for script in yaml.safe_load_all(outcome.stdout)] == ["tea", "tea-2"]
    assert "2 conversations begin with 'Tea?'" in outcome.stderr


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_a_response_that_was_cut_short_is_cut_short_on_replay(workspace, tmp_path, reason):
    first, second = workspace(), workspace()
    first.script({"text": "Counting.", "code": "print(1)", "fault": reason})
    cut = Chat(first, tools=TOOLS).send()
    for saved in (cut, first.journal()):
        run_import(saved, "-o", tmp_path / "cut.yaml")
        second.reset()
        second.load(tmp_path / "cut.yaml")
        again = Chat(second, tools=TOOLS).send()
        assert (again["stop_reason"], text_in(again)) == (reason, text_in(cut))
        assert second.executions == []


@pytest.mark.parametrize("words", ["One, two, END three.", "END"])
def test_a_stop_at_a_stop_sequence_is_replayed(workspace, words):
    first = workspace()
    first.script({"text": words})
    cut = Chat(first, stop_sequences=["END"]).send()
    for saved in (cut, first.journal()):
        second = workspace()
        second.script(*imported(saved)[0]["steps"])
        again = Chat(second, stop_sequences=["END"]).send()
        assert (again["stop_sequence"], again["content"]) == ("END", cut["content"])


@pytest.mark.parametrize("arguments", [{}, {"cod": "1"}, {"code": 1}])
def test_a_server_call_that_lacks_its_argument_is_kept(emulator, arguments):
    call = {"name": "code_execution", "input": arguments}
    [script] = imported([user("Go."), assistant([{"type": "server_tool_use", "id": "a", **call}])])
    emulator.script(*script["steps"], {"text": "{{ stderr }}"})
    message = Chat(emulator, tools=[CODE]).send()
    assert (message["content"][0]["input"], text_in(message)) == (arguments, "invalid_tool_input")


def test_a_prefill_is_not_claude_s():
    [script] = imported({"exchanges": [exchange([user("Tea?"), assistant("Green")], " tea.")]})
    assert script["steps"] == [{"text": " tea."}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "Claude wrote nothing"),
        ([user("Go.")], "Claude wrote nothing"),
        ('{"messages": [', "neither JSON nor YAML"),
        (b"\x89PNG\xff", "not UTF-8"),
        pytest.param(alias_bomb("[{0}]"), "aliases repeat too much", id="aliases"),
        ("- role: user\n  content: Café".encode("cp1252"), ":2: this is not UTF-8"),
        ([{"type": "user", "message": user("Go.")}], "none of the formats"),
        ([{"request": {}, "response": {"body": {"choices": []}}}], "such as OpenAI's"),
        ([{"request": {"url": "/v1/messages"}, "response": {"body": "G/8A/w=="}}], "Brotli"),
        ({"request": {}, "response": {"bodyFileName": "a.json"}}, "Import that one: a.json"),
        ({"choices": []}, "none of the formats"),
        ([user("Go."), assistant([{"type": "text"}])], "lacks its 'text' field"),
        ([user("Go."), assistant([7])], "not shaped like"),
    ],
)
def test_a_file_that_cannot_be_imported_is_explained(tmp_path, content, cause):
    outcome = run_import(content, "-o", tmp_path / "out.yaml")
    assert outcome.exit_code == 1
    assert cause in outcome.stderr
    assert not (tmp_path / "out.yaml").exists()
