"""Ready-made questions to ask of a log."""
