"""What the model sees: pure functions from events to messages."""
