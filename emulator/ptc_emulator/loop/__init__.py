"""The server-side loop: from an accepted request to one stream of events."""
