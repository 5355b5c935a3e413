"""A verdict, in the forms that tests compare."""

from tests.support.agents import send


def kinds(emulator):
    return sorted(problem.kind for problem in emulator.verify().problems)


def only_problem(emulator):
    (problem,) = emulator.verify().problems
    return problem


def control(emulator, route, body=None, **query):
    """The answer of a control route, as a client in any language would get it."""
    method = "GET" if body is None else "POST"
    response = send(emulator, method, f"/_emulator/{route}", json=body, params=query)
    assert response.status_code == 200, response.text
    return response.json()


def notices(emulator):
    """Each notice's message, by its kind, of which there must be no two."""
    found = control(emulator, "verify")["notices"]
    by_kind = {notice["kind"]: notice["message"] for notice in found}
    assert len(by_kind) == len(found), found
    return by_kind
