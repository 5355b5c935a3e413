"""What happened, and whether it was all right."""
