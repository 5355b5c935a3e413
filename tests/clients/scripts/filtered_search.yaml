steps:
  - code: |
      import json
      for query in ["bolt", "nut"]:
          for page in json.loads(await web_search({"query": query})):
              print(page["content"].removesuffix(" is recalled.").lower(), end="")
  - text: "Recalled: {{ stdout }}."
pages:
  - {url: "https://example.com/recall", title: Bolt recall, content: Batch 7 is recalled.}
