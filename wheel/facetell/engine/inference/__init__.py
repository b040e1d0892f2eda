"""From a run and some files to answers."""
