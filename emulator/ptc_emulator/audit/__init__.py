"""Reruns an agent once for each way in which the real API may answer, and scores it."""
