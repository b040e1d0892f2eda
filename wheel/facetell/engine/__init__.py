"""Training, run folders, inference and submission. Nothing here knows which task it serves."""
