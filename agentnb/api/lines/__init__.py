"""Running a cell again: the line of a notebook, of a batch run, and of a recording."""
