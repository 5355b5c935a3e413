"""Every link between the project's pages leads somewhere, and the scripts in them work."""

import re

import pytest

from ptc_emulator.scripts.loading import load_file
from tests.support.agents import CODE, Chat, tool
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
    with_steps = (block for block in blocks if re.search(r"(?m)^steps:", block))
    scripts = [block for block in with_steps if "- uses: " not in block]  # Not CI jobs.
    assert len(scripts) > 5
    for script in scripts:
        (tmp_path / "script.yaml").write_text(script, "utf-8")
        assert load_file(tmp_path / "script.yaml")


RESULTS = {"oslo": '[{"late": true}]', "lima": "[]"}
TOOLS = [
    CODE,
    {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"},
    tool("get_rate", properties=["currency"], description="Currency exchange.", defer_loading=True),
    tool("find_order", ["direct"], ["customer"]),
    tool("cancel_order", ["direct"], ["id"]),
    *(tool(name, properties=["site"]) for name in ("list_orders", "count_late")),
    tool("search", properties=["query", "limit"]),
    tool("stock", properties=["item"]),
    *(
        {
            "type": f"{name}_20260209",
            "name": name,
            "allowed_callers": ["direct", "code_execution_20260120"],
        }
        for name in ("web_search", "web_fetch")
    ),
    {"type": "mcp_toolset", "mcp_server_name": "helpdesk"},
]


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(block, id=f"{page}-{number}")
        for page in ("scripts.md", "server-tools.md")
        for number, block in enumerate(code_blocks(page, "yaml"))
        if re.search(r"(?m)^steps:", block)
    ],
)
def test_the_reference_pages_scripts_run_to_a_clean_verdict(emulator, tmp_path, script):
    def answer(arguments):
        if "list_orders" in script:
            return RESULTS[arguments["site"]]
        return '{"id": 7}' if "customer" in arguments else "2"

    declared = script if script.startswith("mcp:") else f"mcp: {{helpdesk: []}}\n{script}"
    (tmp_path / "script.yaml").write_text(declared, "utf-8")
    emulator.load(tmp_path)
    server = {"type": "url", "name": "helpdesk", "url": "https://helpdesk.example.org/mcp"}
    options = {"tools": TOOLS, "mcp_servers": [server], "betas": ["mcp-client-2025-11-20"]}
    assert Chat(emulator, "Late orders?", **options).finish(answer)["stop_reason"] == "end_turn"
    emulator.check()
