# yaml-language-server: $schema=../../emulator/ptc_emulator/scripts/script.schema.json
match: {user: errors in the log}
steps:
  - text: I'll keep only the errors.
    code: |
      log = await fetch_log({"server": "web-1"})
      errors = [line for line in log.splitlines() if " ERROR " in line]
      print(f"{len(errors)} errors. The latest:", *errors[-3:], sep="\n")
  - text: "The log has {{ stdout | trim }}"
