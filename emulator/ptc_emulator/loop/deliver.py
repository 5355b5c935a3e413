"""Sends a reply to one request, and commits it once all of it is sent."""

import asyncio
import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.journal.events import ClientLeft, ResponseSent
from ptc_emulator.variations.faults import AnyFault
from ptc_emulator.variations.points import NO_STEP, PointKind, Trait
from ptc_emulator.variations.streams import RESHAPERS, with_new_field
from ptc_emulator.verdict.events import ReplyDelivered
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.workspace.replies import Reply, ReplyChange, ReplyState
from ptc_emulator.workspace.threads import Thread
from ptc_emulator.workspace.workspace import Workspace

# How often a silent reply lets its reader send a ping, or notice that the client has left.
TICK_SECONDS = 0.1
_EVENTS_TO_MIDWAY = 4


class ConnectionCut(Exception):
    """The client has left, or the test asked for the connection to drop here."""


class StreamCut(ConnectionCut):
    """The response is to end here, in good order as far as HTTP can tell."""


@dataclass(eq=False)
class Delivery:
    workspace: Workspace
    request: Request
    thread: Thread | None
    reply: Reply
    is_repeat: bool  # An earlier request began the reply.
    client_left: Callable[[], bool]
    _slow: AnyFault | None = field(default=None, init=False)
    _shape: str | None = field(default=None, init=False)  # A key of `RESHAPERS`.
    _uncut_step: int | None = field(default=None, init=False)  # It awaits its `IN_BLOCK` point.
    _midways: list[tuple[int, int]] = field(default_factory=list, init=False)  # (event, step)

    def __post_init__(self) -> None:
        self.workspace.replies.readers.add(self)
        self.reply.readers += 1
        self.reply.on(ReplyChange.JOIN)
        if self.thread:
            self.thread.in_flight = True

    @property
    def message(self) -> Json | None:
        """What a client that does not stream gets, once the events are over."""
        message = self.reply.stream.message
        return with_new_field(message) if message and self._shape == "new_field" else message

    async def events(
        self, before_commit: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncGenerator[list[Json]]:
        """The reply's events, in batches. An empty batch says only that time has passed.

        `before_commit` runs once no error can follow, so the client can read a response's head
        while the reply is committed.
        """
        reply, events, sent = self.reply, self.reply.stream.events, 0
        expect_retry = True
        try:
            await asyncio.sleep(0)  # Most replies are whole after one turn, and need no timer.
            while True:
                if sent == len(events) and reply.is_being_written:
                    await reply.changed(TICK_SECONDS)
                self._check_connection()
                # An error that is already known can still be an HTTP status.
                if reply.error and sent in (0, len(events)):
                    raise reply.error
                may_vary = sent < len(events) and (self._slow or self.workspace.decisions.may_vary)
                batch = await self._varied_batch(sent) if may_vary else events[sent:]
                sent += len(batch)
                if self._shape:
                    batch = [each for event in batch for each in RESHAPERS[self._shape](event)]
                if reply.stream.message and sent == len(events):
                    break
                yield batch
            if before_commit:
                await before_commit()
                self._check_connection()
            self._commit(reply.stream.message)  # Before the last bytes: the client may be quick.
            yield batch
        except ApiError as error:
            expect_retry = error.invites_retry
            raise
        finally:
            self.stop_if_client_left()
            self._give_up(expect_retry=expect_retry)

    def stop_if_client_left(self) -> None:
        if self in self.workspace.replies.readers and self.client_left():
            self.workspace.emit(ClientLeft(self.reply.conversation.id, bool(self._slow)))
            self._give_up(expect_retry=True)

    async def _varied_batch(self, sent: int) -> list[Json]:
        """One event, after whatever the plans put before it."""
        event = self.reply.stream.events[sent]
        if sent == 0 and (fault := self._decide(NO_STEP, Trait.OPENS_RESPONSE)):
            if fault.type == "no_response":
                raise ConnectionCut
            self._shape = fault.type
        if sent == 0 or sent in self.reply.steps:
            step = self._uncut_step = self.reply.steps.get(sent, NO_STEP)
            self._midways.append((sent + _EVENTS_TO_MIDWAY, step))
            self._slow = self._slow or self._decide(step, Trait.FIRST_EVENT)
        is_ending = event["type"] in ("message_delta", "message_stop")
        while self._midways and (is_ending or self._midways[0][0] <= sent):
            if fault := self._decide(self._midways.pop(0)[1], Trait.MIDWAY):
                raise fault.error() if fault.variation.status else ConnectionCut
        if self._uncut_step is not None and _ends_a_block(self.reply.stream.events, sent):
            step, self._uncut_step = self._uncut_step, None
            if fault := self._decide(step, Trait.IN_BLOCK):
                raise fault.error() if fault.variation.status else StreamCut
        if self._slow:
            await self._delay(self._slow.delay)
        return [event]

    def _decide(self, step: int, trait: Trait) -> AnyFault | None:
        traits = [trait, Trait.STREAMED] if self.request.body.get("stream") else [trait]
        decisions = self.workspace.decisions
        return decisions.at(PointKind.EVENT_SENT, self.reply.conversation, step, *traits)

    async def _delay(self, seconds: float) -> None:
        ticks = math.ceil(seconds / TICK_SECONDS)
        for _ in range(ticks):
            await asyncio.sleep(seconds / ticks)
            self._check_connection()

    def _check_connection(self) -> None:
        if self.client_left():
            raise ConnectionCut

    def _commit(self, message: Json) -> None:
        """The one place where an attempt takes effect on threads and the verdict."""
        workspace, reply, request = self.workspace, self.reply, self.request
        conversation, content = reply.conversation, message["content"]
        if reply.state is ReplyState.COMPLETE:
            workspace.emit(
                ReplyDelivered(conversation.id, request, content, message["stop_reason"])
            )
        reply.on(ReplyChange.DELIVER)
        self._stop_reading()
        request.transcript.add_reply(content)
        if request.body.get("thread"):
            workspace.threads.advance(self.thread, message["id"], request, conversation)
        workspace.conversations.replied(conversation, request)
        workspace.emit(
            ResponseSent(
                conversation.id,
                id=message["id"],
                stop_reason=message["stop_reason"],
                stop_sequence=message["stop_sequence"],
                container=message["container"],
                usage=message["usage"],
                repeated=self.is_repeat,
                raw=orjson.dumps(reply.stream.events),
            )
        )

    def _give_up(self, *, expect_retry: bool) -> None:
        """Leave everything as the request found it, apart from the reply for its retry."""
        workspace, reply = self.workspace, self.reply
        if self not in workspace.replies.readers:
            return
        self._stop_reading()
        if expect_retry and reply.is_worth_keeping:
            workspace.replies.keep_for_retry(self.request, reply)
        else:
            workspace.conversations.failed(reply.conversation, self.request)

    def _stop_reading(self) -> None:
        self.workspace.replies.readers.remove(self)
        if self.thread:
            self.thread.in_flight = False
        self.reply.readers -= 1
        if not self.reply.readers:
            self.reply.on(ReplyChange.LEAVE)


def _ends_a_block(events: list[Json], index: int) -> bool:
    """Whether this event is the last delta of a text or a call."""
    kind = events[index].get("delta", {}).get("type")
    following = [event["type"] for event in events[index + 1 : index + 2]]
    return kind in ("text_delta", "input_json_delta") and following == ["content_block_stop"]
