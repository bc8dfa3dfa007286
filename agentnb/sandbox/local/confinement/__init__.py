"""The ways to confine a process. Each turns a `Policy` into the start of a command line."""
