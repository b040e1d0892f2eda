"""How the tasks that answer with class probabilities are scored, calibrated and shown."""
