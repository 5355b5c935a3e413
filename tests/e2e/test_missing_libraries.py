"""What an agent and its test see when code needs a library that is not there yet."""

import pytest

from ptc_emulator import Emulator
from tests.support.agents import CODE, Chat, error_of, text_in, tool
from tests.support.commands import cli
from tests.support.index import empty_cache


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with empty_cache(tmp_path_factory.mktemp("cache")) as index:
        yield index


@pytest.fixture(scope="module")
def offline(index):
    with Emulator(offline=True) as emulator:
        yield emulator


def test_first_use_works_and_shows_its_progress(index, capfd):
    with Emulator() as emulator:
        emulator.script({"bash": "python -c 'import pytz; print(1)'"}, {"text": "{{ stdout }}"})
        assert text_in(Chat(emulator, tools=[CODE]).send()) == "1\n"
        emulator.check()

    assert "Installed pytz in" in capfd.readouterr().err


def test_offline_the_answer_is_422_with_a_command_that_works(offline):
    offline.reset()
    offline.script({"code": "import xlrd; print('found')"}, {"text": "{{ stdout }}"})

    message = error_of(Chat(offline, tools=[CODE]).post(), 422)

    assert message.startswith("ptc-emulator: the real container has xlrd")
    with pytest.raises(AssertionError, match="the real container has xlrd"):
        offline.check()
    program, *arguments = message.split("`")[1].split()
    assert program == "ptc-emulator"
    cli(*arguments, "xlrd", env={"PTC_EMULATOR_OFFLINE": "1"})
    assert text_in(Chat(offline, tools=[CODE]).send()) == "found\n"


@pytest.mark.parametrize("late", [False, True])
def test_so_it_is_for_an_import_after_a_call(offline, late):
    offline.reset()
    code = "try: await lookup({})\nexcept TimeoutError: pass\nimport tqdm"
    offline.script({"code": code}, {"text": "Done."})
    chat = Chat(offline, tools=[CODE, tool()])
    chat.send()
    offline.advance(271 if late else 0)

    assert "the real container has tqdm" in error_of(chat.post(chat.results()), 422)
