"""The model that needs no script: it tries each tool with made-up arguments, and says so."""
