"""The page at `/`. It polls, so the journals are read only while somebody is watching."""
