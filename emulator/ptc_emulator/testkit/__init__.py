"""For tests: a client of the control API, and the pytest plugin on top of it."""
