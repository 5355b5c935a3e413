"""Turns traffic or a journal into scripts."""
