# The code pauses twice, because a second pause has a shape of its own: when streamed, the whole
# message arrives in `message_start`.
steps:
  - text: I'll count them.
    code: |
      import asyncio
      bolts, nuts = await asyncio.gather(
          count_stock({"item": "bolts"}), count_stock({"item": "nuts"})
      )
      washers = await count_stock({"item": "washers"})
      print(int(bolts) + int(nuts) + int(washers), end="")
  - text: "We have {{ stdout }} parts."
