"""One accepted request's reading of a reply, and what follows once it has all been sent."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.variations.faults import DELIVERY_FAULTS, Fault
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.ids import digest
from ptc_emulator.wire.reply import Reply
from ptc_emulator.workspace.conversations import Conversation, history_key
from ptc_emulator.workspace.faults import error_for
from ptc_emulator.workspace.threads import Thread
from ptc_emulator.workspace.workspace import Workspace

# How often a silent reply lets its reader send a ping, or notice that the client has left.
TICK_SECONDS = 0.1
_EVENTS_BEFORE_A_CUT = 4


class ConnectionCut(Exception):
    """The client has left, or the test asked for the connection to drop here."""


@dataclass
class Delivery:
    workspace: Workspace
    request: Request
    conversation: Conversation
    thread: Thread | None
    reply: Reply
    writes_reply: bool  # Otherwise it reads one that an earlier request wrote.
    issued: dict[str, str]
    words: int  # Of the history as it was sent.
    _fault: Fault | None = field(default=None, init=False)
    _fault_from: int = field(default=0, init=False)

    async def events(self, client_left: Callable[[], bool]) -> AsyncGenerator[list[Json]]:
        """The reply's events, in batches. An empty batch says only that time has passed."""
        reply, sent, delivered = self.reply, 0, False
        reply.readers += 1
        self._fault = self.workspace.faults.take_queued(DELIVERY_FAULTS)
        try:
            while not delivered:
                if sent == len(reply.events) and not reply.done:
                    await reply.changed(TICK_SECONDS)
                if client_left():
                    raise ConnectionCut
                # An error that is already known can still be an HTTP status.
                if reply.error and sent in (0, len(reply.events)):
                    raise reply.error
                batch = await self._next_batch(sent, client_left)
                sent += len(batch)
                if delivered := bool(reply.message and sent == len(reply.events)):
                    self._commit()  # Before the last bytes, since the client may answer at once.
                yield batch
        except (ApiError, ConnectionCut) as error:
            if self._fault and client_left():
                self.workspace.verifier.stopped_by_fault(self.conversation)
            left_by_choice = client_left() and not self._fault
            if _invites_retry(error) and reply.is_worth_keeping and not left_by_choice:
                self.workspace.interrupted.keep(retry_key(self.request), (self.conversation, reply))
            raise
        finally:
            reply.readers -= 1
            if not delivered:
                self._give_up()

    async def _next_batch(self, sent: int, client_left: Callable[[], bool]) -> list[Json]:
        events, faults = self.reply.events, self.workspace.faults
        if not self._fault and sent in self.reply.steps and sent < len(events):
            step, self._fault_from = self.reply.steps[sent], sent
            self._fault = faults.take_from_step(DELIVERY_FAULTS, self.conversation.script, step)
        if not self._fault or sent == len(events):
            next_step = min((start for start in self.reply.steps if start > sent), default=None)
            return events[sent:next_step]
        if self._fault.type == "slow":
            if sent == self._fault_from:
                self.workspace.fired(self._fault, self.conversation)
            await self._delay(self._fault.delay, client_left)
        elif sent - self._fault_from >= _EVENTS_BEFORE_A_CUT or events[sent]["type"] in (
            "message_delta",
            "message_stop",
        ):
            self.workspace.fired(self._fault, self.conversation)
            raise ConnectionCut if self._fault.type == "disconnect" else error_for(self._fault)
        return [events[sent]]

    async def _delay(self, seconds: float, client_left: Callable[[], bool]) -> None:
        """A client that times out may retry within a second, and must find its reply by then."""
        ticks = math.ceil(seconds / TICK_SECONDS)
        for _ in range(ticks):
            await asyncio.sleep(seconds / ticks)
            if client_left():
                raise ConnectionCut

    def _commit(self) -> None:
        workspace, reply, transcript = self.workspace, self.reply, self.request.transcript
        message = reply.message or {}
        transcript.add_reply([] if self.writes_reply else reply.content)
        if self.request.body.get("thread"):
            workspace.threads.advance(self.thread, reply.id, self.request, self.conversation)
        if not any(transcript.passes):
            workspace.conversations.remember(self.conversation, history_key(transcript))
        if not reply.delivered:
            reply.delivered = True
            workspace.verifier.delivered(
                reply.content, message["stop_reason"], self.conversation.id, self.issued
            )
        workspace.journal.record(
            "response",
            self.conversation.id,
            raw=orjson.dumps(reply.events),
            id=reply.id,
            stop_reason=message["stop_reason"],
            container=message["container"],
            usage=message["usage"],
            repeated=not self.writes_reply,
        )

    def _give_up(self) -> None:
        if self.thread:
            self.thread.in_flight = False
        if not self.reply.is_worth_keeping:
            self.workspace.conversations.remember(self.conversation, self.words)
        if not self.reply.readers and self.reply.on_abandoned:
            self.reply.on_abandoned()


def retry_key(request: Request) -> int:
    """Equal for a request and its retry, streamed or not."""
    return digest(orjson.dumps({**request.body, "stream": None}, option=orjson.OPT_SORT_KEYS), 128)


def _invites_retry(error: Exception) -> bool:
    return not isinstance(error, ApiError) or error.status == 429 or error.status >= 500
