"""Takes the README's picture: `python -m tests.inspector.screenshot docs/inspector.png`."""

import json
import sys

from ptc_emulator import Emulator
from tests.inspector.browser import chromium
from tests.support.agents import CODE, Chat, post, tool, user

LATE_ORDERS = """\
import asyncio, json

sites = json.loads(await list_sites({}))
pages = await asyncio.gather(*(list_orders({"site": site}) for site in sites))
for site, orders in zip(sites, map(json.loads, pages)):
    print(f"{site}: {sum(order['late'] for order in orders)} of {len(orders)} late")
"""
SITES = {"oslo": (184, 31), "lima": (240, 6), "osaka": (157, 20)}  # Orders; every nth is late.
TOOLS = [CODE, tool("list_sites", properties=()), tool("list_orders", properties=["site"])]
OTHERS = {
    "Reconcile March invoices against the ledger": "invoices",
    "Which SKUs will run out before the next delivery?": "restock",
    "Compare carrier prices for the Lima route": "carriers",
    "List returns that are still unrefunded": "returns",
}


def warehouse(arguments):
    if not arguments:
        return json.dumps(list(SITES))
    total, nth = SITES[arguments["site"]]
    orders = [{"id": f"A-{n + total}", "late": n % nth == 1, "items": n % 7} for n in range(total)]
    return json.dumps(orders)


def populate(emulator):
    for number, (prompt, name) in enumerate(OTHERS.items()):
        code = f"for _ in range({number * 3 + 2}): await list_orders({{'site': 'oslo'}})"
        code += "\nprint({}['total'])" if name == "invoices" else ""
        emulator.script({"code": code}, {"text": "Done."}, name=name, match={"user": prompt})
        chat = Chat(emulator, prompt, tools=TOOLS)
        chat.send()
        if name == "restock":
            chat.post(user("Are you still there?"))
        elif name != "returns":
            chat.finish(warehouse)
    post(emulator, max_tokens=...)
    emulator.script(
        {"text": "I'll count them at every site.", "code": LATE_ORDERS},
        {"text": "Lima does: 40 of its 240 orders are late."},
        name="late-orders",
        match={"user": "late orders"},
    )
    Chat(emulator, "Which warehouse has the most late orders?", tools=TOOLS).finish(warehouse)


if __name__ == "__main__":
    with Emulator() as emulator, chromium() as browser:
        populate(emulator)
        page = browser.new_page(viewport={"width": 1200, "height": 1100})
        page.goto(emulator.url)
        page.get_by_text("end_turn").wait_for()
        page.screenshot(path=sys.argv[1])
