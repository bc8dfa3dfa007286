"""Where the model's code runs: the interface, the local implementation, and the worker inside it."""
