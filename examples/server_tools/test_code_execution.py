"""Upload a CSV, analyse it with pandas, and download a matplotlib chart."""

PLOT = """\
import os
import pandas

sales = pandas.read_csv(os.environ["INPUT_DIR"] + "/sales.csv").groupby("site")["units"].sum()
sales.plot.bar().figure.savefig(os.environ["OUTPUT_DIR"] + "/sales.png")
print(sales.idxmax())
"""


def test_a_chart_from_a_csv(ptc):
    ptc.script(
        {"editor": {"command": "create", "path": "plot.py", "file_text": PLOT}},
        {"bash": "python plot.py"},
        {"text": "{{ stdout | trim }} sold the most."},
    )
    client = ptc.client()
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
