"""Importing and exporting sessions."""
