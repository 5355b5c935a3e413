import pytest

from ptc_emulator.rules.catalog import rules_by_id
from tests.support.generate_docs import ROOT, generated_files, rules_page


@pytest.mark.parametrize(("path", "generate"), generated_files().items(), ids=generated_files())
def test_a_generated_file_is_current(path, generate):
    assert (ROOT / path).read_text("utf-8") == generate(), "Run `make docs`."


def test_the_rules_page_has_every_rule():
    page = rules_page()
    assert [rule for rule in rules_by_id() if f"\n### {rule}\n" not in page] == []
