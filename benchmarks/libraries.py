"""What code pays for its imports, on an image that like `python:3.11-slim` has no bytecode."""

import asyncio
import io
import os
import time
from contextlib import contextmanager

from benchmarks.client import Client
from benchmarks.features import ANSWER, conversation
from benchmarks.timing import Times, figure, repeat, table
from ptc_emulator import Emulator
from ptc_sandbox import Pool, choose_launcher

CALL = "assert await lookup({'key': 'a'})\n"
SALES = """
import pandas as pd
sales = pd.DataFrame({"site": ["Oslo", "Lima", "Oslo"], "units": [3, 4, 2]})
totals = sales.groupby("site")["units"].sum()
"""
PLOT = "totals.plot.bar().figure.savefig('sales.png')\n"
PYPLOT = "import matplotlib.pyplot as plt"
ANSWERING = "print(totals.idxmax())"
IN_USE = {"code": "pass"}  # An interpreter that has run a cell is not replaced by a preloaded one.

WORK = {
    "No import": (50, [{"code": f"{CALL}print('Oslo')"}]),
    "`urllib.request`": (20, [{"code": f"import urllib.request\n{CALL}print('Oslo')"}]),
    "pandas": (50, [{"code": SALES + CALL + ANSWERING}]),
    "pandas, not preloaded": (5, [IN_USE, {"code": SALES + CALL + ANSWERING}]),
    "pandas, pyplot and a plot": (20, [{"code": PYPLOT + SALES + CALL + PLOT + ANSWERING}]),
    "A plot, leaving pandas to import pyplot": (5, [{"code": SALES + CALL + PLOT + ANSWERING}]),
    "A plot, nothing preloaded": (5, [IN_USE, {"code": SALES + CALL + PLOT + ANSWERING}]),
    "No import, after those": (50, [{"code": f"{CALL}print('Oslo')"}]),
}


@contextmanager
def image_without_bytecode():
    import docker

    base = choose_launcher("docker", image=os.environ.get("PTC_EMULATOR_IMAGE")).launcher.image
    recipe = f"FROM {base}\nRUN find /usr -name '*.pyc' -delete"
    images = docker.from_env().images
    image, _ = images.build(fileobj=io.BytesIO(recipe.encode()), tag="ptc-bench-slim", rm=True)
    try:
        yield image.tags[0]
    finally:
        images.remove(image.tags[0])


def conversations(sandbox, image=None):
    with Emulator(sandbox=sandbox, image=image) as emulator:
        client = Client(emulator.url)
        conversation(client, [{"code": SALES + PLOT + ANSWERING}, ANSWER], "Oslo\n")()  # Installs.
        return {
            name: repeat(conversation(client, [*steps, ANSWER], "Oslo\n"), times, warm_up=4)
            for name, (times, steps) in WORK.items()
        }


def starts(image):
    launcher = choose_launcher("docker", image=image).launcher

    async def start():
        async with Pool(launcher) as pool:
            started = time.perf_counter()
            await pool.lease()
            return (time.perf_counter() - started) * 1000

    return Times(asyncio.run(start()) for _ in range(10))


def report(sandboxes):
    columns, rows = {}, []
    if "docker" in sandboxes:
        with image_without_bytecode() as image:
            columns["docker"] = conversations("docker", image)
            rows += [("Without bytecode of its own", starts(image))]
            rows += [("As it is", starts(os.environ.get("PTC_EMULATOR_IMAGE")))]
    columns |= {sandbox: conversations(sandbox) for sandbox in sandboxes if sandbox != "docker"}

    def cells(name):
        for times in columns.values():
            yield from (times[name], f"{figure(times[name].median / times['No import'].median)}x")

    header = [text for sandbox in columns for text in (f"`{sandbox}`, ms", "Against no import")]
    table(
        "A fresh conversation with one call, by what its code imports",
        ["Imports", *header],
        ([name, *cells(name)] for name in WORK),
    )
    if rows:
        table("Starting a `docker` sandbox", ["The image", "ms"], rows)
