"""Giving space back with `gc`, and erasing sessions with `forget`."""
