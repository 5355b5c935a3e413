"""Chats and services, audited as their owners would. `python -m tests.audit.apps` does all."""

import pytest

from tests.audit.apps.corpus import MISTAKES, SOUND
from tests.support.commands import posix

pytestmark = [posix, pytest.mark.usefixtures("quick_sandbox")]

# One of each kind, in the language that starts sooner where there is a choice.
SAMPLE = {
    "python-service-stream",
    "typescript-loop-window-direct",
    "stores-an-empty-answer-after-ctrl-c",
    "stays-busy-after-an-error",
    "window-cuts-between-call-and-result",
    "keeps-an-expired-container",
    "shares-one-container",
    "retries-the-whole-turn",
    "decodes-each-chunk-alone",
    "puts-the-time-in-the-cached-prompt",
}
APPS = {app.name: app for app in (*SOUND, *MISTAKES)}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", sorted(SAMPLE))
def test_a_sound_design_passes_and_a_mistake_is_found(name, tmp_path):
    app = APPS[name]
    report = app.audit(tmp_path, *app.few_runs)
    assert app.surprise(report) == ""


def test_each_mistake_still_fits_its_application(tmp_path):
    for mistake in MISTAKES:
        mistake.write(tmp_path)
        for file in tmp_path.glob("*.py"):
            compile(file.read_text("utf-8"), f"{mistake}/{file.name}", "exec")
