"""Server tools, one module each."""
