"""Scripts: what Claude says across one conversation."""
