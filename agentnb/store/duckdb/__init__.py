"""A log in a DuckDB file."""
