"""The page at `/`. It polls the journals, so a server that nobody watches pays nothing for it."""
