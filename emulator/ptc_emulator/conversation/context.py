"""The model's context: what is left of a transcript once the server has cleared what it may.

The transcript itself never changes, since the client goes on sending all of it.
"""

from ptc_emulator.conversation.transcript import ContextBlock, Transcript, entry_tokens
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.model_table import ModelInfo
from ptc_emulator.wire.tokenizers import tokenizer_of


class Context:
    def __init__(self, transcript: Transcript, model: ModelInfo, preamble_tokens: int) -> None:
        """`preamble_tokens` is the size of the prompt without its messages."""
        self._transcript = transcript
        self._tokenizer = tokenizer_of(model)
        self._sizes = transcript.sizes(self._tokenizer)
        # What stands in for a block of the transcript, if anything does, and its size.
        self._changes: dict[int, tuple[ContextBlock | None, int]] = {}
        self.tokens = preamble_tokens + sum(self._sizes)
        if not _keeps_thinking(model):
            for index in transcript.thoughts:
                if index < transcript.turn_from:
                    self._replace(index, None)

    def sized_blocks(self) -> list[tuple[ContextBlock, int]]:
        """The blocks that the model reads, each with its tokens."""
        whole = enumerate(zip(self._transcript.seen, self._sizes, strict=False))
        current = (self._changes.get(index, original) for index, original in whole)
        return [(entry, size) for entry, size in current if entry]

    def _replace(self, index: int, block: Json | None) -> None:
        entry = self._transcript.seen[index]._replace(block=block) if block else None
        size = entry_tokens(entry, self._tokenizer) if entry else 0
        self.tokens += size - self._sizes[index]
        self._changes[index] = entry, size


def _keeps_thinking(model: ModelInfo) -> bool:
    """Whether the model reads the thinking of earlier turns."""
    first_to_keep = (4, 5) if model.line == "opus" else (4, 6)
    return not model.version or model.version >= first_to_keep
