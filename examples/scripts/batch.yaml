# yaml-language-server: $schema=../../emulator/ptc_emulator/scripts/script.schema.json
match: {user: highest revenue}
steps:
  - text: I'll ask for every store's revenue at once.
    code: |
      import asyncio, json

      stores = json.loads(await list_stores({}))
      replies = await asyncio.gather(*(get_revenue({"store": store}) for store in stores))
      revenue, store = max(zip(map(int, replies), stores))
      print(f"{store}, with {revenue} euros")
  - text: "The best store was {{ stdout | trim }}."
