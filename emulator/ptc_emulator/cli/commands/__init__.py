"""One module for each subcommand. Each has a `command`."""
