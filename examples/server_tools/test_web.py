"""Web search over a folder of pages: with citations, and filtered by code."""

from pathlib import Path

import pytest

from ptc_emulator import Emulator

FILTER = """\
import json, re

for page in json.loads(await web_search({"query": "high tide Lima"})):
    print(page["title"], re.search(r"\\d\\d:\\d\\d", page["content"])[0])
"""


@pytest.fixture
def emulator():
    with Emulator(web=Path(__file__).parent / "web") as started:
        yield started
        started.check()


def ask(emulator, version):
    response = emulator.client().messages.create(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[{"type": version, "name": "web_search"}],
        messages=[{"role": "user", "content": "When is high tide?"}],
    )
    return response.content[-1]


def test_an_answer_cites_its_source(emulator):
    emulator.script({"web_search": "Oslo tide"}, {"text": "High tide is at 06:40."})

    (citation,) = ask(emulator, "web_search_20250305").citations

    assert citation.url == "https://tides.example.org/oslo.html"


def test_code_filters_the_results_before_the_model_sees_them(emulator):
    emulator.script({"code": FILTER}, {"text": "{{ stdout }}"})

    assert ask(emulator, "web_search_20260209").text == "Tides in Lima 09:10\nTides in Oslo 06:40\n"
    assert "Low tide" not in emulator.model_saw
