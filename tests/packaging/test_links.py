"""Every link between the project's pages leads somewhere, and every script in them loads."""

import re

from ptc_emulator.scripts.loading import load_file
from tests.support.commands import ROOT, code_blocks

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_file_and_a_heading():
    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    ]
    assert len(links) > 100
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not (target := page.parent / path if path else page).exists()
        or (anchor and anchor not in anchors_in(target))
    ]
    assert broken == []


def test_the_manuals_scripts_load(tmp_path):
    blocks = (block for page in ROOT.glob("docs/*.md") for block in code_blocks(page.name, "yaml"))
    scripts = [block for block in blocks if re.search(r"(?m)^steps:", block)]
    assert len(scripts) > 5
    for script in scripts:
        (tmp_path / "script.yaml").write_text(script, "utf-8")
        assert load_file(tmp_path / "script.yaml")
