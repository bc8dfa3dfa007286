"""Small helpers that any folder may use. They know nothing of agents or events."""
