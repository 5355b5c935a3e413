"""Runs regular expressions over tools' texts, in a process that exits if one takes too long.

Nothing can interrupt `re` inside the server, and a pattern can take years. Run as a script, it
reads (pattern, texts of each tool, seconds) and writes the matching tools' positions, best first,
until its input ends. A request is marshalled twice, so that it is read from the pipe in one piece.
"""

import faulthandler
import marshal
import re
import sys


def search(pattern: str, tools: list[list[str]]) -> list[int] | str:
    """Tools whose earlier texts match come first. A string says why the pattern is invalid."""
    try:
        find = re.compile(pattern, re.IGNORECASE).search
    except (re.error, OverflowError, RecursionError) as error:
        return str(error)
    hits = []
    for position, texts in enumerate(tools):
        rank = next((rank for rank, text in enumerate(texts) if find(text)), None)
        if rank is not None:
            hits.append((min(rank, 2), position))
    return [position for _, position in sorted(hits)]


if __name__ == "__main__":
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pattern, tools, seconds = marshal.loads(marshal.load(sys.stdin.buffer))
        faulthandler.dump_traceback_later(seconds, exit=True)
        hits = search(pattern, tools)
        faulthandler.cancel_dump_traceback_later()
        marshal.dump(hits, sys.stdout.buffer)
        sys.stdout.flush()
