"""Everything that belongs to one API key."""
