"""The defaults that the Python functions and the command line share."""

RECIPE = "quick"
RUNTIME = "auto"
REPEATS = 5  # damaged copies of each item in a validation
TIMEOUT = 300.0  # seconds for one file
MORPH_SIZE, MORPH_SECONDS = 512, 1.5
SLUG, SIZE_LIMIT_MB = "facetell-bundle", 1000.0
KAGGLE_PYTHONS = ("3.12", "3.13")
