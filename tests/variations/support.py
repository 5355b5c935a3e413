"""The audit's side of the plan route, and the tools of an agent that has every feature."""

from ptc_emulator.variations.points import Point
from tests.support.agents import CODE, direct_tool, send, tool

KEY = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
OPTIONAL_KEY = {"type": "object", "properties": {"key": {"type": "string"}}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
TOOLS = [CODE, SEARCH, tool(input_schema=KEY), direct_tool(input_schema=OPTIONAL_KEY)]


def plan(emulator, method="POST", **fields):
    response = send(emulator, method, "/_emulator/plan?points=true", json=fields or None)
    assert response.status_code == 200, response.text
    return response.json()


def state_of(emulator):
    return plan(emulator, "GET")


def points_of(emulator):
    return [Point.from_json(each) for each in state_of(emulator)["points"]]


def start_over(emulator, *places, **fields):
    """Reset, and post a plan with a fault for each (id, point)."""
    send(emulator, "POST", "/_emulator/reset?final=true")
    faults = [{"type": name, "start": point and point.as_json()} for name, point in places]
    plan(emulator, faults=faults, **fields)


def passes_of(emulator):
    return [entry["wrote"] for entry in emulator.journal() if entry["kind"] == "pass"]


def calls_of(emulator):
    """Every call of the agent's tools, those that faults added included."""
    calls = (entry for entry in emulator.journal() if entry["kind"] == "call")
    return [call for call in calls if call["runs_on"] == "client"]


def faults_of(emulator):
    return [entry["type"] for entry in emulator.journal() if entry["kind"] == "fault"]
