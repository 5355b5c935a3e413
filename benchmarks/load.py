"""Many conversations at once: is every answer its own, and does anything grow or stay behind?"""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.client import Client, Conversation
from benchmarks.timing import figure, table
from ptc_emulator.testkit.process import ServerProcess

AGENTS, CONVERSATIONS, QUARTERS = 64, 10_000, 4
# The file and the variable would show another conversation's traces.
CODE = """
import asyncio, os
seen = os.listdir() or "mine" in globals()
mine = await lookup({"key": "first"})
open("mine", "w").write(mine)
print(seen, *await asyncio.gather(lookup({"key": "a"}), lookup({"key": "b"})), open("mine").read())
"""


def run_agents(url, count, offset=0, at_once=AGENTS):
    def agent(number):
        client = Client(url, key=f"agent-{number}")
        client.script({"code": CODE}, {"text": "{{ stdout }}"})
        for index in range(offset + number, offset + count, at_once):
            answer = lambda arguments, index=index: f"{arguments['key']}{index}"  # noqa: E731
            conversation = Conversation(client, threaded=index // at_once % 2, answer=answer)
            conversation.finish(f"False a{index} b{index} first{index}\n")
        client.close()

    with ThreadPoolExecutor(at_once) as agents:
        list(agents.map(agent, range(at_once)))


def sandboxes_alive(sandbox, server):
    if sandbox != "docker":
        return {child.pid for child in server.children(recursive=True)}
    import docker

    containers = docker.from_env().api.containers(
        all=True, filters={"label": "ptc-emulator.sandbox"}
    )
    return {container["Id"] for container in containers}


def measure(sandbox):
    others = sandboxes_alive(sandbox, psutil.Process())
    process = ServerProcess([f"--sandbox={sandbox}"])
    server, memory, descriptors = psutil.Process(process.pid), [], []
    try:
        started = time.monotonic()
        for quarter in range(QUARTERS):
            run_agents(process.url, CONVERSATIONS // QUARTERS, quarter * CONVERSATIONS // QUARTERS)
            memory.append(server.memory_info().rss >> 20)
            descriptors.append(server.num_fds())
        seconds = time.monotonic() - started
        ours = sandboxes_alive(sandbox, server) - others
    finally:
        process.stop()
    left = ours & (sandboxes_alive(sandbox, server) if sandbox == "docker" else set(psutil.pids()))
    return (
        figure(CONVERSATIONS / seconds),
        ", ".join(map(str, memory)),
        ", ".join(map(str, descriptors)),
        len(left),
    )


def report(sandboxes):
    header = [
        "Sandbox",
        "Conversations a second",
        "Server's MB after each quarter",
        "Descriptors",
        "Left after exit",
    ]
    rows = ((f"`{sandbox}`", *measure(sandbox)) for sandbox in sandboxes)
    table(f"{CONVERSATIONS:,} conversations, {AGENTS} at a time, all checked", header, rows)
