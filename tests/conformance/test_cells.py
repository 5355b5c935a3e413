"""Cells that Claude wrote give the results that they gave on the real service.

Run with `-s` to see the figures for the docs.
"""

import pytest

from tests.conformance.cells import figures, replay, sequences_in
from tests.conformance.recordings import FOLDER

FILE = FOLDER / "cells.jsonl.gz"

pytestmark = [
    pytest.mark.skipif(not FILE.exists(), reason="the cells belong to others, and are not here"),
    pytest.mark.timeout(900),  # The first run on a machine installs the libraries.
]

# The cells that differ, each by its sequence and its place there.
FAILED_VALID_CALLS = {(7, 0), (7, 1), (49, 1)}  # The real editor did, when they ran in parallel.
OTHER_TEXT = {
    (7, 2),  # The file exists, since our editor had not failed.
    (26, 0),  # `ls -la` gives a folder in memory another size than one on a disk.
    *((55, 0), (58, 0), (60, 0)),  # In 2025 the legacy tool still kept the final newline.
}


def test_every_cell_has_its_real_result(workspace):
    cells = {
        (number, place): cell
        for number, sequence in enumerate(sequences_in(FILE))
        for place, cell in enumerate(replay(workspace(), sequence))
    }
    print(f"\n{figures([*cells.values()])}")

    different = {key: cell.difference() for key, cell in cells.items() if not cell.same_text}
    known = FAILED_VALID_CALLS | OTHER_TEXT
    assert {key: text for key, text in different.items() if key not in known} == {}
    assert different.keys() == known
    assert {key for key, cell in cells.items() if not cell.same_outcome} == FAILED_VALID_CALLS
