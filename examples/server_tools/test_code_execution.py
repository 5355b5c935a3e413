"""Upload a CSV, analyse it with pandas, and download a matplotlib chart."""

import importlib.util

import pytest

from ptc_emulator import Emulator, EmulatorError

PLOT = """\
import os
import pandas

sales = pandas.read_csv(os.environ["INPUT_DIR"] + "/sales.csv").groupby("site")["units"].sum()
sales.plot.bar().figure.savefig(os.environ["OUTPUT_DIR"] + "/sales.png")
print(sales.idxmax())
"""


@pytest.fixture
def emulator():
    """`local` sees the libraries installed here. For `docker`, run `ptc-emulator image build`."""
    if not importlib.util.find_spec("pandas"):
        pytest.skip("needs the `data` extra")
    try:
        started = Emulator(sandbox="local").__enter__()
    except EmulatorError as error:
        pytest.skip(str(error))
    yield started
    started.close()


def test_a_chart_from_a_csv(emulator):
    emulator.script(
        {"editor": {"command": "create", "path": "plot.py", "file_text": PLOT}},
        {"bash": "python plot.py"},
        {"text": "{{ stdout | trim }} sold the most."},
    )
    client = emulator.client()
    csv = client.files.upload(file=("sales.csv", b"site,units\nOslo,3\nLima,4\nOslo,2\n"))

    response = client.messages.create(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[{"type": "code_execution_20260120", "name": "code_execution"}],
        messages=[
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Chart the sales."},
                    {"type": "container_upload", "file_id": csv.id},
                ],
            }
        ],
    )

    *_, outcome, answer = response.content
    assert answer.text == "Oslo sold the most."
    assert client.files.download(outcome.content.content[0].file_id).read().startswith(b"\x89PNG")
