"""Real clients, each in its own environment, against the emulator. See docs/clients.md."""
