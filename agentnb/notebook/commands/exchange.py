"""Commands that bring runs in and send them out."""
