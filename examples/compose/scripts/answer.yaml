steps:
  - code: print(6 * 7)
  - text: The answer is {{ stdout | trim }}.
