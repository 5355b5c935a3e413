"""The loop: run what the model called, let it write again, and stop when the client is needed."""

import asyncio
import logging
from contextlib import aclosing

from ptc_emulator.loop.events import record_pass, record_result, what_is_new
from ptc_emulator.loop.model_pass import ModelPass
from ptc_emulator.models.base import Model, ModelProvider, Start, Stop
from ptc_emulator.models.providers import choose_model
from ptc_emulator.scripts.matching import ScriptMiss
from ptc_emulator.tools import bash, editor, mcp, python, tool_search, web_fetch, web_search
from ptc_emulator.tools.base import ServerTool, ToolContext, ToolFailure
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError, UsageError
from ptc_emulator.wire.ids import origin_of

MAX_ROUNDS = 10
_CANCELLED = "the request was cancelled, or its workspace was reset."

_SERVER_TOOLS = {
    server_tools.PYTHON: python.TOOL,
    server_tools.BASH: bash.TOOL,
    server_tools.EDITOR: editor.TOOL,
    server_tools.REGEX_SEARCH: tool_search.TOOL,
    server_tools.BM25_SEARCH: tool_search.TOOL,
    server_tools.WEB_SEARCH: web_search.TOOL,
    server_tools.WEB_FETCH: web_fetch.TOOL,
}

logger = logging.getLogger(__name__)


class Generation:
    """Writes one reply, in a task of its own, so that code outlives a dropped connection."""

    def __init__(self, context: ToolContext, stand_in: ModelProvider | None) -> None:
        self._context = context
        self._stand_in = stand_in
        self._abandoned = False
        self._model_is_writing = False
        self._needs_mcp_tools = bool(context.request.body.get("mcp_servers"))
        context.reply.on_abandoned = self._abandon
        self._task = context.workspace.spawn(self._run())
        self._task.add_done_callback(self._end)

    async def _run(self) -> None:
        context = self._context
        try:
            stop = await self._loop()
            context.reply.finish(
                stop.reason or "end_turn", stop.sequence, context.container.describe()
            )
        except ApiError as error:
            if isinstance(error, ScriptMiss):
                context.workspace.verifier.missed(error.message, context.conversation.id)
            context.reply.fail(error)
        except Exception as error:
            logger.exception("A turn failed")
            context.reply.fail(UsageError(f"a bug in the emulator: {error!r}", 500))
        finally:
            self._let_go()

    async def _loop(self) -> Stop:
        context = self._context
        request, reply = context.request, context.reply
        if request.body["max_tokens"] == 0 and not request.transcript.open_calls:
            # The client only wants the cache warmed.
            warming = ModelPass(context)
            warming.add(Start(step=len(request.transcript.passes)))
            reply.usage = warming.usage
            return Stop("max_tokens")
        model = choose_model(request, context.conversation, context.workspace, self._stand_in)
        while True:
            if request.transcript.open_calls and not await self._run_open_calls():
                return Stop("tool_use")
            draft = await self._pass(model)
            if stop := self._reason_to_stop(draft):
                pending = request.transcript.open_calls.values()
                if any(_tool_for(call.block).needs_container for call in pending):
                    await context.container.open()
                return stop

    async def _run_open_calls(self) -> bool:
        """False if one of them is waiting for the client."""
        context = self._context
        context.reply.rounds += 1
        for call in [entry.block for entry in context.request.transcript.open_calls.values()]:
            tool, origin = _tool_for(call), origin_of(call["id"])
            step = origin.step if origin else 0
            try:
                resuming = context.container.current and context.container.current.cell
                if not resuming and (fault := context.fault({"tool_error"}, step)):
                    raise ToolFailure(fault.error_code)
                fields = await tool.run(call, context)
            except ToolFailure as failure:
                fields = tool.failure(failure)
            if fields is None:
                if context.container.current and context.fault({"container_lost"}, step):
                    context.workspace.containers.lose(context.container.current)
                return False
            result = tool.result(call, fields)
            context.emit(result)
            context.reply.settle()
            record_result(context.workspace.journal, context.conversation.id, call, result)
        return True

    async def _pass(self, model: Model) -> ModelPass:
        context = self._context
        if self._abandoned and not context.reply.readers:
            raise UsageError(_CANCELLED)
        self._model_is_writing = True
        if self._needs_mcp_tools:
            self._needs_mcp_tools = False
            await context.mcp.add_tools(context)
        saw = what_is_new(context.request)
        draft = ModelPass(context)
        async with aclosing(model.write(context.request)) as parts:
            async for part in parts:
                draft.add(part)
                if draft.stop.reason:
                    break
        self._model_is_writing = False
        context.reply.usage += draft.usage
        context.reply.settle()

        script = context.conversation.script
        if script:
            context.workspace.verifier.reached(script, draft.step)
        record_pass(
            context.workspace.journal,
            context.conversation.id,
            script=script.name if script else None,
            step=draft.step,
            saw=saw,
            wrote=draft.blocks,
            usage=draft.usage,
        )
        return draft

    def _reason_to_stop(self, draft: ModelPass) -> Stop | None:
        context = self._context
        if draft.stop.reason:
            return draft.stop
        if any(block["type"] == "tool_use" for block in draft.blocks):
            return Stop("tool_use")  # Server calls in the same group wait for the next request.
        if not context.request.transcript.open_calls:
            return Stop("end_turn")
        if context.reply.rounds >= MAX_ROUNDS or context.fault({"pause_turn"}, draft.step):
            return Stop("pause_turn")
        return None

    def _abandon(self) -> None:
        """Nobody is listening: let running code finish, but stop asking the model."""
        self._abandoned = True
        if self._model_is_writing:
            self._task.cancel()
            self._end(self._task)  # At once, so that a retry never joins a dying reply.

    def _end(self, _: "asyncio.Task[None]") -> None:
        if not self._context.reply.done:
            self._context.reply.fail(UsageError(_CANCELLED))
            self._let_go()

    def _let_go(self) -> None:
        lease, reply = self._context.container, self._context.reply
        if lease.current and lease.used:
            reply.container_id = lease.current.id
        reply.on_abandoned = None
        lease.close()


def _tool_for(call: Json) -> ServerTool:
    return mcp.TOOL if call["type"] == "mcp_tool_use" else _SERVER_TOOLS[call["name"]]
