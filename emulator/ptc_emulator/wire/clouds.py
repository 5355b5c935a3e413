"""Where Claude is served, by Anthropic and by the clouds."""

import re

# What these two clients' base URLs end in, on the emulator.
MANTLE_PATH = "/bedrock-mantle"
VERTEX_PATH = "/v1"

PRODUCTION_HOST = re.compile(
    r"""
      (?!(www|docs)\.) .+ \.anthropic\.com
    | (.+\.)? (aws-external-anthropic|bedrock(-runtime|-mantle)?) (-fips)?
      \..+\. (api\.aws|amazonaws\.com(\.cn)?)
    | (.+[.-])? (claude|aiplatform) (\..+)? \.googleapis\.com
    | .+ \.services\.ai\.azure\.com
    """,
    re.VERBOSE,
)
