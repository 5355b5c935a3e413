# Code that filters a search has to wait for the direct call that was made beside it.
steps:
  - code: |
      import json
      pages = json.loads(await web_search({"query": "bolt recall"}))
      print(pages[0]["content"].removesuffix(" is recalled.").lower(), end="")
    call: {name: count_stock, input: {item: bolts}}
  - text: "Recalled: {{ stdout }}."
pages:
  - {url: "https://example.com/recall", title: Bolt recall, content: Batch 7 is recalled.}
