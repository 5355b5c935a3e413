"""What can sit in Claude's seat."""
