"""Runs server tools, for the model and for its code alike, and writes their results."""

from collections.abc import Mapping
from functools import partial

from ptc_emulator.loop.effects import code_suspends, on_calls
from ptc_emulator.loop.writer import ReplyWriter, tool_answered, tool_called
from ptc_emulator.tools.base import Done, ServerTool, ToolContext, Waiting
from ptc_emulator.variations.faults import Fault
from ptc_emulator.variations.points import PointKind, Trait
from ptc_emulator.verdict.events import InputWritten
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.ids import origin_of
from ptc_emulator.wire.server_tools import SERVER_TOOLS, ToolFailure, server_tool_of
from ptc_emulator.workspace.container_use import ContainerUse
from ptc_emulator.workspace.workspace import Workspace


class Dispatcher:
    def __init__(
        self,
        tools: Mapping[str, ServerTool],
        workspace: Workspace,
        writer: ReplyWriter,
        container: ContainerUse,
    ) -> None:
        self._tools = tools
        self._workspace = workspace
        self._writer = writer
        self._container = container
        self._conversation = writer.reply.conversation

    async def run_open_calls(self) -> bool:
        """Run the model's server calls in order. False if one of them waits for the client."""
        writer = self._writer
        writer.start_round()
        transcript = writer.request.transcript
        for call in [entry.block for entry in transcript.open_calls.values()]:
            origin = origin_of(call["id"])
            step = origin.step if origin else max(len(transcript.passes) - 1, 0)
            withheld: list[Json] = []
            outcome = await self._run(call, step, withheld)
            if isinstance(outcome, Waiting):
                for block in withheld:  # `excluded` applies only to code that ends in this reply.
                    writer.add_whole(block)
                self._ask_client(call, outcome.calls, step)
                return False
            writer.add_whole(outcome)
            writer.settle()
        return True

    async def _run(self, call: Json, step: int, withheld: list[Json]) -> Json | Waiting:
        """The call's result block, or the calls that it waits for."""
        workspace, conversation, name = self._workspace, self._conversation, server_tool_of(call)
        context = ToolContext(
            request=self._writer.request,
            conversation=conversation,
            step=step,
            uses=self._writer.reply.uses,
            container=self._container,
            files=workspace.files,
            clock=workspace.clock,
            emit=workspace.emit,
            call_tool=partial(self._run_for_code, step=step, withheld=withheld),
        )
        decide = partial(workspace.decisions.at, PointKind.TOOL_STARTS, conversation, step)
        try:
            resumes = self._container.current and self._container.current.cell
            if not resumes and (fault := decide()):
                raise ToolFailure(fault.error_code)
            outcome = await self._tools[name](call, context)
        except ToolFailure as failure:
            outcome = Done(SERVER_TOOLS[name].failure(failure))
        if isinstance(outcome, Waiting):
            return outcome
        result = SERVER_TOOLS[name].result(call, outcome.fields)
        workspace.emit(tool_answered(conversation.id, call, result))
        return result

    async def _run_for_code(self, call: Json, *, step: int, withheld: list[Json]) -> Json:
        self._workspace.emit(tool_called(self._conversation.id, call))
        result = await self._run(call, step, withheld)
        assert not isinstance(result, Waiting), "only code waits, and code can't call code"
        definition = self._writer.request.toolbox.by_name[call["name"]].definition
        if definition.get("response_inclusion") == "excluded":
            withheld += [call, result]
        else:
            self._writer.add_whole(call)
            self._writer.add_whole(result)
        return result

    def _ask_client(self, execution: Json, calls: list[Json], step: int) -> None:
        workspace, conversation, writer = self._workspace, self._conversation, self._writer
        sent = calls
        if len(calls) > 1 and (fault := self._reordering(execution["id"], step)):
            sent = [calls[index] for index in on_calls(fault, len(calls), writer.reply.stream.id)]
            # An audited test asserts on the journal, so there it keeps the code's order.
            calls = calls if fault.variation.duty else sent
        for call in sent:
            writer.add_whole(call)
        for call in calls:
            workspace.emit(tool_called(conversation.id, call))
            if tool := writer.request.toolbox.by_name.get(call["name"]):
                workspace.emit(InputWritten(conversation.id, tool, call["input"]))
        if self._container.current:
            code_suspends(workspace, self._container.current, step)

    def _reordering(self, execution_id: str, step: int) -> Fault | None:
        """The fault that reorders an execution's parallel calls. It lasts for all of them."""
        decisions, conversation = self._workspace.decisions, self._conversation
        course = decisions.course_of(conversation)
        if course.reordered and course.reordered[0] == execution_id:
            return course.reordered[1]
        if fault := decisions.at(PointKind.CALLS_GROUPED, conversation, step, Trait.FROM_CODE):
            course.reordered = execution_id, fault
        return fault
