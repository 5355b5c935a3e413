"""The example agents under the `ptc` fixture. Run them with `pytest examples/test_examples.py`."""

from pathlib import Path

import batch
import choose_tool
import filter_log
import first_success

SCRIPTS = Path(__file__).with_name("scripts")


def test_every_store_is_asked(ptc):
    ptc.load(SCRIPTS / "batch.yaml")
    answer = batch.ask("Which store had the highest revenue?")
    assert answer == "The best store was store-06, with 1822 euros."
    assert [call.input["store"] for call in ptc.calls[1:]] == list(batch.REVENUE)


def test_the_search_stops_at_the_first_healthy_region(ptc):
    ptc.load(SCRIPTS / "first_success.yaml")
    assert first_success.ask("Find a healthy region.") == "Use eu-west."
    assert [call.result for call in ptc.calls] == ["down", "healthy"]


def test_the_answer_follows_from_what_the_tools_return(ptc, monkeypatch):
    monkeypatch.setattr(first_success, "HEALTH", dict.fromkeys(first_success.HEALTH, "down"))
    ptc.load(SCRIPTS / "first_success.yaml")
    assert first_success.ask("Find a healthy region.") == "Every region is down."


def test_a_large_file_is_summarised_and_a_small_one_is_read(ptc, monkeypatch):
    ptc.load(SCRIPTS / "choose_tool.yaml")
    assert choose_tool.ask("What does report.txt say?") == "It says: Sales rose by 4%."
    assert ptc.calls[-1].name == "read_summary"

    monkeypatch.setitem(choose_tool.FILES, "report.txt", "No news.")
    assert choose_tool.ask("What does report.txt say?") == "It says: No news."
    assert ptc.calls[-1].name == "read_file"


def test_the_model_never_reads_the_whole_log(ptc):
    ptc.load(SCRIPTS / "filter_log.yaml")
    assert "4 errors" in filter_log.ask("Are there errors in the log of web-1?")
    assert "INFO" in ptc.calls[0].result
    assert "INFO" not in ptc.model_saw


def test_the_agent_survives_an_overloaded_api(ptc):
    ptc.load(SCRIPTS / "first_success.yaml")
    ptc.fault("overloaded")
    assert first_success.ask("Find a healthy region.") == "Use eu-west."
    assert "injected overloaded" in ptc.timeline()
