"""BM25 ranking, by SQLite's full-text search."""

import re
import sqlite3
import threading
from collections.abc import Iterable

_TITLE_WEIGHT = 3
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_STOP_WORDS = frozenset(
    ("a", "an", "and", "are", "for", "how", "in", "is", "of", "on", "or", "the", "to", "what")
)


class TextIndex:
    """Ranks documents for a query. Any thread may use it."""

    def __init__(self, documents: Iterable[tuple[str, str]]) -> None:
        """Each document is a title and a body."""
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            "CREATE VIRTUAL TABLE docs USING fts5(title, body, content='', tokenize=porter)"
        )
        self._database.executemany(
            "INSERT INTO docs(rowid, title, body) VALUES (?, ?, ?)",
            ((number, title, body) for number, (title, body) in enumerate(documents)),
        )

    def __del__(self) -> None:
        self._database.close()

    def search(self, query: str) -> list[int]:
        """The positions of the documents that hold any word of `query`, best first."""
        words = {word.lower() for word in re.findall(r"[^\W_]+", with_humps_split(query))}
        terms = " OR ".join(f'"{word}"' for word in sorted(words - _STOP_WORDS or words))
        if not terms:
            return []
        with self._lock:
            rows = self._database.execute(
                "SELECT rowid FROM docs WHERE docs MATCH ? ORDER BY bm25(docs, ?, 1), rowid",
                (terms, _TITLE_WEIGHT),
            )
            return [number for (number,) in rows]


def with_humps_split(text: str) -> str:
    """So that `getWeather` is found by `weather`, and `GitHub` still by `github`."""
    split = _HUMP.sub(" ", text)
    return text if split == text else f"{text} {split}"
