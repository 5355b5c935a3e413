"""The corpus: single exchanges with the real API, recorded by other projects."""

import gzip
import json
from functools import cache

import pytest

from tests.conformance.recordings import FOLDER

FILE = FOLDER / "corpus.jsonl.gz"

needs_corpus = pytest.mark.skipif(
    not FILE.exists(), reason="the corpus belongs to other projects, and is not here"
)


@cache
def exchanges():
    """Each has `repo`, `url_path`, `beta`, `request`, `status`, and `response` or `error`.

    Those in a cloud's own protocol are left out. Requests name real hosts: never contact them.
    """
    with gzip.open(FILE) as lines:
        return [each for each in map(json.loads, lines) if each["platform"] == "anthropic"]
