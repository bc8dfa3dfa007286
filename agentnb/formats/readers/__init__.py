"""Other tools' files as conversations, one module a format. `registry.py` lists them."""
