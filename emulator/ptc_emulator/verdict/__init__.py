"""Finds an agent's mistakes by watching events."""
