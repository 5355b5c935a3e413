# yaml-language-server: $schema=../../emulator/ptc_emulator/scripts/script.schema.json
match: {user: healthy region}
steps:
  - text: I'll try them in turn.
    code: |
      for region in ["us-east", "eu-west", "ap-south"]:
          if await check_health({"region": region}) == "healthy":
              print(region)
              break
  - text: "{% if stdout %}Use {{ stdout | trim }}.{% else %}Every region is down.{% endif %}"
