"""Worker processes, training ranks, and journals that let their work resume."""
