"""From a table of items to a run of trained models."""
