"""Running something again: the page that orders a notebook's cells, the memo of what they did, and the replay rule."""
