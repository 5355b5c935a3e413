steps:
  - text: I'll work it out.
    code: print(12 * 144, end="")
    fault: pause_turn
  - text: "That makes {{ stdout }} bolts."
