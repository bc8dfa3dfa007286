"""The migration from format 1. No other code knows that format's layout or its phrases."""
