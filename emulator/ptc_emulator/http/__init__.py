"""The HTTP surface: the emulated API and the control API."""
