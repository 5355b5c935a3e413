"""The sound agents, each with one mistake, and what the audit must say of it."""

import json
import time
from contextlib import suppress

from tests.audit import agents
from tests.audit.agents import Direct, Plain, Refused, Streamed, Thoughtful, Transient

MISTAKES = {}


def found_by(*variations, saying):
    """These variations fail, and the report gives this reason."""

    def register(agent):
        MISTAKES[agent] = set(variations), saying
        return agent

    return register


PAUSES = ("pause-turn", "pause-turn-twice")
TRANSIENT_ERRORS = ("rate-limit", "api-error", "overloaded")


@found_by("calls-reordered", saying="another call's result")
class PairsByPosition(Plain):
    def results(self, calls):
        outcomes = map(self.result, sorted(calls, key=lambda call: str(call["input"])))
        return [
            {"type": "tool_result", "tool_use_id": call["id"], **outcome}
            for call, outcome in zip(calls, outcomes, strict=True)
        ]


@found_by("calls-reordered", saying="It answered count_stock")
class PairsDirectCallsByPosition(Direct):
    def result(self, call):
        return {"content": super().result(call)["content"].partition(" ")[0]}

    results = PairsByPosition.results


@found_by(*PAUSES, saying="never resumed")
class TakesAPauseForTheEnd(Plain):
    def is_paused(self, response):
        return False

    def check(self, response):
        if response["stop_reason"] != "pause_turn":
            super().check(response)


@found_by("pause-turn-twice", saying="Unfinished: pause_turn")
class ResumesOnlyOnce(Plain):
    pauses = 0

    def is_paused(self, response):
        self.pauses += super().is_paused(response)
        return super().is_paused(response) and self.pauses == 1


@found_by(*PAUSES, saying="server-call-unfinished")
class AnswersAPauseInWords(Plain):
    def is_paused(self, response):
        if paused := super().is_paused(response):
            self.messages.append({"role": "user", "content": "Go on."})
        return paused


@found_by("max-tokens", "refusal", saying="when that text is a whole answer")
class TakesACutAnswerForAWholeOne(Plain):
    def check(self, response):
        pass


@found_by("refusal", saying="when that text is a whole answer")
class OverlooksARefusal(Plain):
    def check(self, response):
        if response["stop_reason"] != "refusal":
            super().check(response)

    def show(self, answer):
        print(f"{time.time():.6f} answer: {answer}")


@found_by("max-tokens", "max-tokens-in-call", saying="still going")
class NeverStopsContinuing(Direct):
    def check(self, response):
        while response["stop_reason"] == "max_tokens":
            self.messages = [{"role": "user", "content": "Go on."}]
            self.send()
        super().check(response)


@found_by("stream-error", saying="said nothing of it")
class SwallowsAStreamError(Streamed):
    def fail(self, error):
        if error["type"] != "overloaded_error":
            super().fail(error)
        self.message["stop_reason"], self.ended = "end_turn", True


@found_by("stream-ends", saying="said nothing of it")
class TrustsAStreamThatJustEnds(Streamed):
    def check_the_stream(self):
        self.message["stop_reason"] = self.message["stop_reason"] or "end_turn"


@found_by("stream-ends", saying="It hung")
class WaitsForMessageStop(Streamed):
    def check_the_stream(self):
        while not self.ended:
            time.sleep(60)


@found_by("text-before-answer", "cited-text", saying="answer is missing")
class ReturnsTheFirstText(Direct):
    def answer(self, content):
        return next(block["text"] for block in content if block["type"] == "text")


@found_by("plain", saying="in place of the answer")
class ReturnsThePreamble(Plain):
    def answer(self, content):
        return self.messages[1]["content"][0]["text"]


@found_by("cited-text", saying="answer is missing")
class ReturnsTheLastText(Direct):
    def answer(self, content):
        return content[-1]["text"]


@found_by("thinking", "redacted-thinking", saying="KeyError")
class ExpectsTextFirst(Plain):
    tools = ()
    options = Thoughtful.options

    def answer(self, content):
        return content[0]["text"]


@found_by("redacted-thinking", saying="left out of the history")
class DropsRedactedThinking(Direct):
    options = Thoughtful.options

    def remember(self, response):
        kept = [block for block in response["content"] if block["type"] != "redacted_thinking"]
        super().remember(response | {"content": kept})


@found_by("mixed-calls", saying="left out of the history")
class DropsAWaitingServerCall(Direct):
    def remember(self, response):
        content = response["content"]
        if response["stop_reason"] == "tool_use":
            done = {block.get("tool_use_id") for block in content}
            content = [b for b in content if b["type"] != "server_tool_use" or b["id"] in done]
        super().remember(response | {"content": content})


@found_by("plain", saying="container-required")
class ForgetsTheContainer(Plain):
    def request(self):
        self.container = None
        return super().request()


@found_by("plain", saying="left out of the history")
class DropsServerBlocks(Direct):
    def remember(self, response):
        kept = [block for block in response["content"] if block["type"] in ("text", "tool_use")]
        super().remember(response | {"content": kept})


@found_by("plain", saying='count_stock({"item": "example-1"}), it never answered')
class CrashesOnAnUnknownItem(Plain):
    def result(self, call):
        return {"content": {"bolts": "400"}[call["input"]["item"]]}


@found_by("many-at-once", saying="call-unanswered")
class AnswersTenCallsAtMost(Plain):
    def results(self, calls):
        return super().results(calls[:10])


@found_by("many-in-turn", saying="never answered")
class StopsAfterTenRequests(Plain):
    def remember(self, response):
        super().remember(response)
        if len(self.messages) >= 20:
            response["stop_reason"] = "end_turn"


@found_by("tiny-deltas", saying="answer is missing")
class SkipsBlankDeltas(Streamed):
    def extend(self, block, delta):
        if not delta.get("text", "").isspace():
            super().extend(block, delta)


@found_by("whole-deltas", saying="Only now is its answer whole")
class KeepsTheLastTextDelta(Streamed):
    def extend(self, block, delta):
        if "text" in delta:
            block["text"] = delta["text"].strip() or block["text"]
        else:
            super().extend(block, delta)


@found_by("pings", saying="It exited with 1")
class ExpectsOnePing(Streamed):
    def take(self, event):
        if event["type"] == "ping" and len(self.message["content"]) != 1:
            raise ValueError("a ping out of place")
        super().take(event)


@found_by("new-event", saying="unknown event")
class RefusesANewEvent(Streamed):
    def take(self, event):
        if not event["type"].startswith(("message_", "content_block_", "ping", "error")):
            raise ValueError("unknown event")
        super().take(event)


@found_by("new-field", saying="unknown field")
class RefusesANewField(Plain):
    FIELDS = "model id type role content container stop_reason stop_sequence stop_details usage"

    def read(self, data):
        response = json.loads(data)
        if response.keys() - {*self.FIELDS.split(), "diagnostics"}:
            raise ValueError("unknown field")
        return response


@found_by(*TRANSIENT_ERRORS, saying="before Claude had answered")
class SwallowsATransientError(Plain):
    def post(self):
        try:
            return super().post()
        except Transient:
            return {"content": [], "stop_reason": "end_turn"}


@found_by(*TRANSIENT_ERRORS, saying="result-repeated")
class SendsResultsTwiceOnARetry(Direct):
    def post(self):
        try:
            return super().post()
        except Transient:
            self.messages.append(self.messages[-1])
            raise


@found_by("bad-request", "container-gone", saying="still going")
class RetriesForEver(Plain):
    def send(self):
        while True:
            with suppress(Refused):
                return super().send()


@found_by("bad-request", "container-gone", "prompt-too-long", saying="said nothing of it")
class SwallowsARefusedRequest(Plain):
    def turn(self):
        try:
            return super().turn()
        except Refused:
            return ""


@found_by("server-tool-fails", saying="server-call-unfinished")
class DropsAFailedResult(Plain):
    tools = (agents.CODE,)
    questions = Thoughtful.questions

    def remember(self, response):
        kept = [block for block in response["content"] if "error_code" not in str(block)]
        super().remember(response | {"content": kept})


@found_by("bad-input", saying="is_error")
class SendsAnEmptyError(Direct):
    def result(self, call):
        outcome = super().result(call)
        return outcome | {"content": ""} if "is_error" in outcome else outcome


@found_by("bad-input", saying="said nothing of it")
class EndsQuietlyOnBadInput(Direct):
    def result(self, call):
        return {"content": agents.count_stock(**call["input"])}

    def turn(self):
        with suppress(AttributeError):
            return super().turn()
        return ""


@found_by("thread-unsupported", "thread-expired", saying="It exited with 1")
class ReliesOnAThread(agents.Sdk):
    tools = Direct.tools
    previous = None

    def send(self):
        request = self.request() | {"thread": {"type": "create"}}
        if self.previous:
            del request["tools"]
            request["thread"] = {"type": "continue", "previous_message_id": self.previous}
            request["messages"] = [each for each in self.messages[-1:] if each["role"] == "user"]
        response = self.sdk.beta.messages.create(**request, betas=["message-threads-2026-08-12"])
        self.previous = response.id
        return response.to_dict()
