"""The `%agent` magics."""
