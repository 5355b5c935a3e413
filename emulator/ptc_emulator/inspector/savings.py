"""What a conversation cost, and what it would have cost had the model made each call itself.

The imagined conversation has one pass for each suspension, and every call and result stays in its
context from then on. In return it lacks the code tool's prompt, the calling code and its output.
"""

from dataclasses import dataclass, field

from ptc_emulator.conversation import tokens
from ptc_emulator.conversation.tokens import OLDER, Tokenizer, tokenizer_of
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.model_table import model_info

_CODE_PROMPT = tokens.PTC_PROMPT + server_tools.SERVER_TOOLS[server_tools.PYTHON].tokens
_INPUT_COUNTERS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@dataclass(slots=True)
class Savings:
    passes: int = 0
    tokens: int = 0
    direct_passes: int = 0
    direct_tokens: int = 0
    kept_tokens: int = 0  # Of the results that only code read.
    _tokenizer: Tokenizer = OLDER
    _context: int = 0  # The real context so far, less the code tool's prompt.
    _surplus: int = 0  # How much longer the imagined context is.
    _batch_is_open: bool = False
    _code_tokens: dict[str, int] = field(default_factory=dict)
    _calling_code: set[str] = field(default_factory=set)

    def add(self, entry: Json) -> None:
        match entry:
            case {"kind": "request", "model": model}:
                self._tokenizer = tokenizer_of(model_info(model))
                self._batch_is_open = False
            case {"kind": "pass", "usage": usage}:
                self._add_pass(usage)
            case {"kind": "compaction", "usage": usage}:
                self._add_pass(usage)
                self._surplus = 0 if entry["summary"] else self._surplus
            case {"kind": "call", "execution": None, "name": server_tools.PYTHON}:
                self._code_tokens[entry["id"]] = self._call_tokens(entry)
            case {"kind": "call", "execution": str(execution)}:
                self._add_call(entry, execution)
            case {"kind": "result", "execution": str(), "late": False}:
                size = self._result_tokens(entry)
                self.kept_tokens += size
                self._surplus += size
            case {"kind": "result"} if entry["id"] in self._calling_code:
                self._surplus -= self._result_tokens(entry)

    def describe(self) -> Json | None:
        """None until code has called a tool, since there is nothing to compare before that."""
        names = ("passes", "tokens", "direct_passes", "direct_tokens", "kept_tokens")
        return {name: getattr(self, name) for name in names} if self._calling_code else None

    def _add_pass(self, usage: Json) -> None:
        read = sum(usage[counter] for counter in _INPUT_COUNTERS)
        self._context = max(read - self._tokenizer.prompt(_CODE_PROMPT), 0)
        self._batch_is_open = False
        self.passes += 1
        self.tokens += read + usage["output_tokens"]
        self._imagine_pass()
        self.direct_tokens += usage["output_tokens"]

    def _add_call(self, call: Json, execution: str) -> None:
        change = self._call_tokens(call)
        if execution not in self._calling_code:
            # The pass that wrote the code makes the first calls instead.
            self._calling_code.add(execution)
            code = self._code_tokens.pop(execution, 0)
            self._context += code
            change -= code
        elif not self._batch_is_open:
            self._imagine_pass()
            self._surplus += 2 * tokens.PER_MESSAGE
        self._batch_is_open = True
        self.direct_tokens += change
        self._surplus += change

    def _imagine_pass(self) -> None:
        self.direct_passes += 1
        self.direct_tokens += max(self._context + self._surplus, 0)

    def _call_tokens(self, call: Json) -> int:
        return tokens.block_tokens({**call, "type": "tool_use"}, self._tokenizer)

    def _result_tokens(self, result: Json) -> int:
        block = {"type": "tool_result", "content": result["content"]}
        return tokens.block_tokens(block, self._tokenizer)
