# yaml-language-server: $schema=../../emulator/ptc_emulator/scripts/script.schema.json
match: {user: report.txt}
steps:
  - text: I'll see how large it is first.
    code: |
      import json

      file = {"path": "report.txt"}
      size = json.loads(await get_file_info(file))["size"]
      print(await (read_file(file) if size < 10_000 else read_summary(file)))
  - text: "It says: {{ stdout | trim }}"
