match: {user: late orders}
steps:
  - text: I'll check every warehouse at once, then look into the worst delay.
    code: |
      import asyncio, json

      sites = ["oslo", "lima", "pune"]
      replies = await asyncio.gather(*(list_orders({"site": site}) for site in sites))
      orders = [order for reply in replies for order in json.loads(reply)]
      late = [order for order in orders if order["days_late"]]

      worst = max(late, key=lambda order: order["days_late"])
      reason = await track_order({"id": worst["id"]})
      print(f"{len(late)} of {len(orders)} orders are late. The worst is {worst['id']}: {reason}.")
  - text: "{{ stdout | trim }}"
