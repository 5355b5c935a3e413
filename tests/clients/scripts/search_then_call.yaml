steps:
  - web_search: bolt recall
  - call: {name: count_stock, input: {item: bolts}}
  - text: "The recall affects our {{ results[-1] }} bolts."
pages:
  - {url: "https://example.com/recall", title: Bolt recall, content: Batch 7 is recalled.}
