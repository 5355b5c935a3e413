"""What an agent printed, read as a person would: whatever the wrapping, and ignoring the clock."""

import re
from collections.abc import Iterable, Iterator, Sequence

_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+|[^\w\s]")
_DIGIT = re.compile(r"\d")
_MASK = "#"
_CONTEXT_TOKENS = 3
_SHORTEST_QUOTE = 3  # In tokens. Fewer could be the agent's own words.


def shows(output: str, text: str) -> bool:
    """Whether every word of `text` is in the output."""
    words = _WORD.findall(text)
    return bool(words) and all(word in output for word in words)


def shows_in_pieces(output: str, text: str) -> bool:
    """Whether the letters of `text` are there in order, as when each delta has its own line."""
    return is_subsequence("".join(_WORD.findall(text)), output)


def is_subsequence(some: Iterable[str], others: Iterable[str]) -> bool:
    remaining = iter(others)
    return all(each in remaining for each in some)


class OutputReader:
    """Splits output into tokens, masking the times and ids that vary among `samples`."""

    def __init__(self, samples: Sequence[str]) -> None:
        constant = set.intersection(*(set(_TOKEN.findall(sample)) for sample in samples))
        self._volatile = {
            context
            for sample in samples
            for context, token in _in_context(sample)
            if token not in constant
        }

    def tokens(self, output: str) -> list[str]:
        return [
            _shape(token) if context in self._volatile else token
            for context, token in _in_context(output)
        ]

    def own_words(self, output: str, quoted: Iterable[str]) -> list[list[str]]:
        """The stretches of tokens around whatever the output quotes, whole or cut short."""
        texts: dict[str, list[list[str]]] = {}
        for text in filter(None, map(_TOKEN.findall, set(quoted))):
            texts.setdefault(text[0], []).append(text)
        plain, masked = _TOKEN.findall(output), self.tokens(output)
        stretches: list[list[str]] = [[]]
        position = 0
        while position < len(plain):
            candidates = texts.get(plain[position], ())
            length = max((_quoted(text, plain, position) for text in candidates), default=0)
            if length:
                stretches.append([])
            else:
                stretches[-1].append(masked[position])
            position += length or 1
        return stretches


def _quoted(text: list[str], output: list[str], start: int) -> int:
    """How many tokens from `start` on are the beginning of `text`."""
    length = 0
    for wanted, found in zip(text, output[start : start + len(text)], strict=False):
        length += wanted.startswith(found)
        if wanted != found:
            break
    return length if length >= min(_SHORTEST_QUOTE, len(text) // 2) else 0


def _in_context(output: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each token, with the shapes of those just before it on its line."""
    for line in output.splitlines():
        context: tuple[str, ...] = ()
        for token in _TOKEN.findall(line):
            yield context, token
            context = (*context, _shape(token))[-_CONTEXT_TOKENS:]


def _shape(token: str) -> str:
    return _MASK if _DIGIT.search(token) else token
