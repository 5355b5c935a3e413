"""The audit's made-up conversation: a tour of every feature that the request allows.

Like the improviser it keeps no state: the stage follows from the calls in the turn so far. Parallel
calls are made twice, so that a tool whose results depend on earlier calls gives itself away.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from enum import IntEnum
from itertools import groupby

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.models.base import Model, Part, Start, Text, Thinking, ToolCallPart, must_call
from ptc_emulator.models.defined_tools import is_defined
from ptc_emulator.models.improviser.inputs import inputs_for
from ptc_emulator.models.improviser.model import MAX_PASSES, SEARCHES, Move, Turn, listing
from ptc_emulator.models.improviser.permission import may_call
from ptc_emulator.variations import markers
from ptc_emulator.variations.faults import AnyFault
from ptc_emulator.variations.plans import Decide
from ptc_emulator.variations.points import PointKind, Trait
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import CALL_TYPES, Json
from ptc_emulator.wire.client_tools import ANSWER_TOOLS
from ptc_emulator.wire.ids import origin_of
from ptc_emulator.wire.json_schema import validator_for

AT_ONCE = 50
IN_TURN = 30

_NOTE = {"command": "create", "path": "/tmp/note.txt", "file_text": "Made up.\n"}
_USES = 3  # Of a server tool, at most.
_MISFITS: tuple[object, ...] = ([], 7, "seven", {"seven": 7})


class Stage(IntEnum):
    NOT_BEGUN = 0
    TOOL_SEARCH = 1
    SERVER_TOOLS = 2
    SERVER_TOOLS_AGAIN = 3
    SHELL = 4
    EDITOR = 5
    CODE_ALONE = 6
    CODE_WITH_CALLS = 7
    DIRECT_CALLS = 8
    DIRECT_CALLS_AGAIN = 9


class Tour(Model):
    def __init__(self, admitted: Sequence[str], decide: Decide, notify: Callable[[str], None]):
        self._admitted = admitted
        self._decide = decide
        self._notify = notify

    async def write(self, request: Request) -> AsyncGenerator[Part]:
        turn = _TourTurn(request, self._admitted)
        move = turn.next_move()
        if fault := self._decide(PointKind.CALLS_CHOSEN, turn.step, *turn.traits(move)):
            move = turn.varied(move, fault)
        is_parallel = move and len(move[1]) > 1 and not move[1][0].tool.runs_on_server
        if move and is_parallel and self._decide(PointKind.CALLS_GROUPED, turn.step):
            move[1].reverse()
        yield Start(turn.step, ignores_max_tokens=True)
        if request.thinking["type"] == "enabled" and turn.is_beginning:
            yield Thinking(f"{markers.LABEL} The audit follows a fixed plan.")
        if move is None:
            for remark in turn.limits():
                self._notify(remark)
            yield Text(turn.ending())
            return
        if turn.may_remark:
            yield Text(markers.remark(move[0], turn.place))
        for call in move[1]:
            yield call


class _TourTurn(Turn):
    @property
    def place(self) -> str:
        return f"{self._request.transcript.opening}:{self.step}"

    @property
    def is_beginning(self) -> bool:
        return not self._called

    @property
    def may_remark(self) -> bool:
        return not must_call(self._request) and self._output_schema() is None

    def next_move(self) -> Move | None:
        request = self._request
        if request.tool_choice["type"] in ("none", "tool") or self._passes >= MAX_PASSES:
            return super().next_move()
        stages: dict[Stage, Callable[[], Move | None]] = {
            Stage.TOOL_SEARCH: self._search,
            Stage.SERVER_TOOLS: self._server_tools,
            Stage.SERVER_TOOLS_AGAIN: self._server_tools_again,
            Stage.SHELL: self._shell,
            Stage.EDITOR: self._editor,
            Stage.CODE_ALONE: self._code_alone,
            Stage.CODE_WITH_CALLS: self._code_with_calls,
            Stage.DIRECT_CALLS: self._direct_calls,
            Stage.DIRECT_CALLS_AGAIN: self._direct_calls,
        }
        if not (request.transcript.is_prefilled or self._calls_were_flattened()):
            reached = self._stage_reached()
            for stage, make in stages.items():
                if stage > reached and (move := make()):
                    return move[0], move[1][: 1 if self._one_at_a_time else None]
        answering = [tool for tool in self._direct_tools() if ANSWER_TOOLS.fullmatch(tool.name)]
        if answering and answering[0].name not in self._called.values():
            return "Giving the answer.", [self._call(answering[0])]
        if must_call(request):
            return self._forced(self._direct_tools() or self._toolbox.visible(self._found))
        return None

    def ending(self) -> str:
        return markers.answer(self.place) if self._output_schema() is None else super().ending()

    def limits(self) -> list[str]:
        """What the tour could not reach, and why."""
        return list(self._remarks())

    # Variations

    def traits(self, move: Move | None) -> set[Trait]:
        if self._request.tool_choice["type"] != "auto":
            return set()
        calls = move[1] if move else []
        on_server = bool(calls) and all(call.tool.runs_on_server for call in calls)
        awaits = any(_awaits(call.input) for call in calls if on_server) and self._own_stubs()
        holds = {
            Trait.CALLS_FROM_CODE: awaits,
            Trait.CAN_MIX: on_server and self._own_direct_tools() and not self._one_at_a_time,
            Trait.CAN_MISFIT: self._misfit(
                self._own_stubs() if awaits else [c.tool for c in calls]
            ),
            Trait.BEFORE_ANSWER: not move and self.may_remark and self._last_look(),
        }
        return {trait for trait, value in holds.items() if value}

    def varied(self, move: Move | None, fault: AnyFault) -> Move | None:
        if move is None:
            return self._last_look()
        words, calls = move
        match fault.type:
            case "many_at_once":
                calls = [self._program([self._many(AT_ONCE)])]
            case "many_in_turn":
                calls = [self._program([call] for call in self._many(IN_TURN))]
            case "mixed_calls":
                calls = [*calls, self._call(self._own_direct_tools()[0])]
            case "bad_input" if calls[0].tool.runs_on_server:
                calls = [self._program([self._misfit(self._own_stubs())])]
            case "bad_input":
                calls = self._misfit([call.tool for call in calls])
        return words, calls

    def _many(self, count: int) -> list[ToolCallPart]:
        options = [self._calls_of(tool, count) for tool in self._own_stubs()]
        return max(options, key=lambda calls: len(_distinct(calls)))

    def _misfit(self, tools: list[Tool]) -> list[ToolCallPart]:
        """A call with one argument of the wrong type, if a tool's schema has room for that."""
        for tool in tools:
            if not (is_defined(tool) or tool.runs_on_server or tool.definition.get("strict")):
                fitting, fits = self._call(tool).input, validator_for(tool.schema).is_valid
                for guess in (fitting | {name: each} for name in fitting for each in _MISFITS):
                    if not fits(guess):
                        return [ToolCallPart(tool, guess)]
        return []

    def _last_look(self) -> Move | None:
        return self._code_alone() or self._shell() or self._repeatable_server_tools()

    # Stages

    def _stage_reached(self) -> Stage:
        calls = [block for block in self._blocks if block["type"] in CALL_TYPES]
        passes = groupby(calls, key=lambda call: (o := origin_of(call["id"])) and o.step)
        stages = [_stage_of(next(group)) for _, group in passes]
        furthest = max(stages, default=Stage.NOT_BEGUN)
        repeats = furthest in (Stage.SERVER_TOOLS, Stage.DIRECT_CALLS)
        return Stage(furthest + 1) if repeats and stages.count(furthest) > 1 else furthest

    def _server_tools(self) -> Move | None:
        tools = self._working(self._direct_tools())
        return (f"Using {listing(tools)}.", list(map(self._call, tools))) if tools else None

    def _server_tools_again(self) -> Move | None:
        """A turn can pause twice running only if it has two passes with server calls."""
        return None if self._toolbox.code_version else self._repeatable_server_tools()

    def _repeatable_server_tools(self) -> Move | None:
        limits = [tool.definition.get("max_uses") or _USES for tool in self._toolbox.declared]
        return self._server_tools() if min(limits, default=0) >= _USES else None

    def _working(self, tools: list[Tool]) -> list[Tool]:
        """The server tools among these that will not fail. A fetch needs a URL that was given."""
        by_name = {tool.name: tool for tool in tools if tool.runs_on_server}
        search, fetch = (
            by_name.get(server_tools.WEB_SEARCH),
            by_name.pop(server_tools.WEB_FETCH, None),
        )
        has_url = "://" in self._prompt or (search and not search.definition.get("allowed_domains"))
        is_open = fetch and not fetch.definition.get("allowed_domains")
        return [*by_name.values(), *([fetch] if fetch and is_open and has_url else [])]

    def _shell(self) -> Move | None:
        by_name = self._toolbox.by_name
        is_declared = any(tool.name == server_tools.PYTHON for tool in self._toolbox.declared)
        if not (is_declared and server_tools.BASH in by_name):
            return None
        return "Trying the shell.", [self._call(by_name[server_tools.BASH])]

    def _editor(self) -> Move | None:
        if not self._shell():
            return None
        return "Writing a file.", [ToolCallPart(self._toolbox.by_name[server_tools.EDITOR], _NOTE)]

    def _code_alone(self) -> Move | None:
        toolbox = self._toolbox
        # Claude has Python only where code can call something, or in the first version.
        if not (toolbox.code_callable or toolbox.code_version == server_tools.LEGACY_CODE):
            return None
        return "Trying Python.", [self._call(toolbox.by_name[server_tools.PYTHON])]

    def _code_with_calls(self) -> Move | None:
        stubs, own = self._callable(self._toolbox.stubs(self._found)), self._own_stubs()
        on_server = self._working([t for t in stubs if server_tools.DIRECT not in t.callers])
        rounds = [[self._call(tool)] for tool in on_server]
        if own:
            rounds += [[self._call(own[0])], *[self._parallel_calls(own, skip=1)] * 2]
        return (
            (f"Calling {listing(on_server + own)} from code.", [self._program(rounds)])
            if rounds
            else None
        )

    def _direct_calls(self) -> Move | None:
        tools = self._own_direct_tools()
        return (f"Calling {listing(tools)}.", self._parallel_calls(tools)) if tools else None

    # The agent's own tools

    @property
    def _one_at_a_time(self) -> bool:
        return bool(self._request.tool_choice.get("disable_parallel_tool_use"))

    def _own_stubs(self) -> list[Tool]:
        return self._own(self._callable(self._toolbox.stubs(self._found)))

    def _own_direct_tools(self) -> list[Tool]:
        return self._own(self._direct_tools())

    def _own(self, tools: list[Tool]) -> list[Tool]:
        """Those that only read come first, so that a later call's write shows in the repeat."""
        own = [t for t in tools if not (t.runs_on_server or ANSWER_TOOLS.fullmatch(t.name))]
        return sorted(own, key=lambda tool: not may_call(tool, self._request, ()))

    def _parallel_calls(self, tools: list[Tool], skip: int = 0) -> list[ToolCallPart]:
        each = 3 if len(tools) == 1 else 2
        return _distinct([call for t in tools for call in self._calls_of(t, skip + each)[skip:]])

    def _calls_of(self, tool: Tool, count: int) -> list[ToolCallPart]:
        return [ToolCallPart(tool, each) for each in inputs_for(tool, self._prompt, count)]


def _stage_of(call: Json) -> Stage:
    if call["type"] == "tool_use":
        return Stage.DIRECT_CALLS
    if call["name"] in SEARCHES:
        return Stage.TOOL_SEARCH
    if call["name"] == server_tools.PYTHON:
        return Stage.CODE_WITH_CALLS if _awaits(call["input"]) else Stage.CODE_ALONE
    in_the_sandbox = {server_tools.BASH: Stage.SHELL, server_tools.EDITOR: Stage.EDITOR}
    return in_the_sandbox.get(call["name"], Stage.SERVER_TOOLS)


def _awaits(arguments: Json) -> bool:
    return "await " in str(arguments.get("code"))


def _distinct(calls: list[ToolCallPart]) -> list[ToolCallPart]:
    return [call for index, call in enumerate(calls) if call not in calls[:index]]
