"""What the real API refuses, as pure functions of a request."""
