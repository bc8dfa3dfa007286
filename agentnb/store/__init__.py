"""The log on disk. No other folder knows the databases, their tables or how records are encoded."""
