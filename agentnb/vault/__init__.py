"""Credentials, kept behind a proxy process."""
