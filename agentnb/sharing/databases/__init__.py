"""Consistent copies of DuckDB and SQLite files. What opens a file here is called through a `lock_safe.Reader`."""
