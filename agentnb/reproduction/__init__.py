"""Turns a session's sandbox calls into plain code, and checks that code by running it."""
