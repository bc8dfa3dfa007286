"""The `agentnb` command, with one module to each subcommand."""
