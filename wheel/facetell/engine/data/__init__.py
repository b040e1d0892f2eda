"""From folders and tables to one table of items, with their groups and folds."""
