"""The model that asks a function in the test's process for each step."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from typing import ClassVar

import orjson
from pydantic import PrivateAttr

from ptc_emulator.conversation.request import Request
from ptc_emulator.models.base import Part
from ptc_emulator.models.scripted import ScriptedModel
from ptc_emulator.scripts.format import Script, Step
from ptc_emulator.scripts.library import ScriptMiss
from ptc_emulator.scripts.loading import ScriptError, parse_literal_step
from ptc_emulator.scripts.variables import FailureReads, template_variables
from ptc_emulator.variations.points import PointKind
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.ids import STEP_BITS

NAME = "ptc.model"

_GONE: Json = {"error": "its process has disconnected."}


class Questions:
    """The line to one function: questions go out as JSON Lines, and each answer is posted back."""

    def __init__(self) -> None:
        self._unsent = asyncio.Queue[bytes]()
        self._unanswered: dict[str, asyncio.Future[Json]] = {}
        self._is_closed = False

    async def ask(self, variables: Json) -> Json:
        if self._is_closed:
            return _GONE
        question = secrets.token_hex(8)
        self._unanswered[question] = asyncio.get_running_loop().create_future()
        line = orjson.dumps({"question": question, "variables": variables})
        self._unsent.put_nowait(line + b"\n")
        try:
            return await self._unanswered[question]
        finally:
            del self._unanswered[question]

    async def lines(self) -> AsyncIterator[bytes]:
        while line := await self._unsent.get():
            yield line

    def answer(self, question: str, answer: Json) -> None:
        """One that comes after its client has left is dropped."""
        if (waiting := self._unanswered.get(question)) and not waiting.done():
            waiting.set_result(answer)

    def close(self) -> None:
        self._is_closed = True
        self._unsent.put_nowait(b"")
        for question in self._unanswered:
            self.answer(question, _GONE)


class FunctionScript(Script):
    """A posted script without conditions. Each conversation fills in a copy as it goes."""

    is_function: ClassVar[bool] = True
    _questions: Questions = PrivateAttr(default_factory=Questions)

    @classmethod
    def new(cls) -> "FunctionScript":
        return cls.model_validate({"name": NAME, "steps": [{"text": ""}]})

    @property
    def questions(self) -> Questions:
        return self._questions

    def for_conversation(self, begun: Script | None) -> "FunctionScript":
        if isinstance(begun, FunctionScript) and begun.questions is self.questions:
            return begun
        self.identity  # noqa: B018 - cached before the copy is made, so that all copies share it
        return self.model_copy(update={"steps": self.steps[:1]})


@dataclass
class FunctionModel(ScriptedModel):
    script: FunctionScript

    async def write(self, request: Request) -> AsyncGenerator[Part]:
        index, steps = self._take_step(request), self.script.steps
        if index + 1 >= 1 << STEP_BITS:
            raise ScriptMiss(f"{NAME} has been asked for {index} steps. It may never stop calling.")
        variables = template_variables(request.transcript, self.attempt)
        answer = await self.script.questions.ask({"step": index + 1, **variables})
        if answer["error"] is not None:
            raise ScriptMiss(
                f"the function of {NAME} failed at step {index + 1}: {answer['error']}"
            )
        try:
            step = parse_literal_step(answer["step"], f"{NAME}, step {index + 1}")
        except ScriptError as error:
            raise ScriptMiss(str(error)) from None
        if step.fault and step.fault.variation.at is PointKind.MAY_COMPACT:
            raise ScriptMiss(
                f"{NAME}, step {index + 1}: a compaction comes before the function is asked. "
                "Queue it with `ptc.fault`."
            )
        reads = FailureReads(request.transcript)
        reads.latest_execution, reads.results = answer["read_failure"], set(answer["read_results"])
        self._report(reads)
        steps += [Step.model_construct()] * (index + 1 - len(steps))
        steps[index] = step
        for part in self._parts(index, request, lambda: variables):
            yield part
