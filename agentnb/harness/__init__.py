"""The harness keeps nothing: it wakes, reads the log, does the next thing, and appends."""
