"""Takes the picture of an audit: `python -m tests.audit.screenshot docs/audit.png`."""

import sys
import tempfile
from pathlib import Path

from tests.inspector.browser import chromium
from tests.support.commands import ROOT, cli

AGENT = """
import os
from tests.audit.mistakes import TakesAPauseForTheEnd, Thoughtful, TrustsAStreamThatJustEnds

class Agent(TakesAPauseForTheEnd, TrustsAStreamThatJustEnds):
    tools = Thoughtful.tools
    options = Thoughtful.options

Agent(os.environ["ANTHROPIC_BASE_URL"], os.environ["ANTHROPIC_API_KEY"]).main()
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        Path(folder, "agent.py").write_text(AGENT, "utf-8")
        words = ["--may-call=count_stock", "--report", "audit.html", "--", "python3", "agent.py"]
        cli("audit", *words, cwd=folder, env={"PYTHONPATH": ROOT}, status=1)
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.goto(Path(folder, "audit.html").as_uri())
        page.screenshot(path=sys.argv[1])
