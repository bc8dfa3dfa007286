"""Studying what a log holds: its summary, and checking a session against today's tools."""
