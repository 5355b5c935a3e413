"""Runs one regular expression over tools' texts, in a process that can be killed.

Nothing can interrupt `re` inside the server, and a pattern can take years. Run as a script, it
reads (pattern, texts of each tool, seconds) and writes the matching tools' positions, best first.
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
    pattern, tools, seconds = marshal.loads(sys.stdin.buffer.read())
    faulthandler.dump_traceback_later(seconds, exit=True)
    sys.stdout.buffer.write(marshal.dumps(search(pattern, tools)))
