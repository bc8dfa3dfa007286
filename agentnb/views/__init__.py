"""Runs and sessions as HTML and as plain text."""
