"""What can play Claude: a script, the improviser or a live model."""
