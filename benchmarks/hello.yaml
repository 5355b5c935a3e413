steps:
  - text: Hello to you.
