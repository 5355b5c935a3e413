"""The ways in which the real API may answer, and the plans that choose among them."""
