# Every field of format version 1. Users keep files like this, so never edit it: add another.
$schema: script.schema.json
version: 1
name: everything
match: {user: stocktake, system: clerk, model: sonnet, tool: count}
pages:
  - {url: "https://example.com/glue", title: Glue, content: Glue dries in an hour., page_age: 2 days}
mcp:
  crm:
    - name: find_customer
      description: Finds a customer.
      input_schema: {type: object, properties: {name: {type: string}}}
      result: "No customer is called {{ input.name }}."
      is_error: true
steps:
  - thinking: Count first.
    text: I'll count.
    code: |
      print(await count({"item": "glue"}))
    fault: {type: overloaded, times: 2, retry_after: 0.01}
  - bash: [echo one, echo two]
    editor: {command: create, path: note.txt, file_text: "{{ stdout }}"}
    fault: {type: slow, delay: 0.001}
  - tool_search:
      - order
      - {query: ship.*, limit: 2, variant: regex}
    fault: pause_turn
  - web_search: glue
    web_fetch: https://example.com/glue
  - text:
      - {text: Glue dries in an hour., cite: "https://example.com/glue"}
      - {text: So wait., cite: [{url: "https://example.com/glue", quote: in an hour}]}
      - Now for the customer.
    call:
      - {name: find_customer, server: crm, input: {name: Acme}}
      - {name: screenshot, toolset: computer}
  - code: [print(1)]
    fault: {type: tool_error, error_code: too_many_requests}
  - text: "{{ results | length }} result."
