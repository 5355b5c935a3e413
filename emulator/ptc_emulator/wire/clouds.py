"""Where Claude is served, by Anthropic and by the clouds."""

# What these two clients' base URLs end in, on the emulator.
MANTLE_PATH = "/bedrock-mantle"
VERTEX_PATH = "/v1"
