"""The public objects. Each magic is a thin call into these."""
