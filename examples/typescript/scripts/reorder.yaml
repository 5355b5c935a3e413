match: { user: reorder }
steps:
  - code: |
      import asyncio

      items = ["nails", "glue", "saws"]
      counts = await asyncio.gather(*(count_stock({"item": item}) for item in items))
      print(", ".join(item for item, count in zip(items, counts) if int(count) == 0) or "nothing")
  - text: "Reorder {{ stdout | trim }}."
