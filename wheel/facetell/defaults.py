"""The defaults that the Python functions and the command line share."""

RECIPE = "quick"
RUNTIME = "auto"
REPEATS = 5  # damaged copies of each item in a validation
BLEND_REPEATS = 2
FALSE_ALARMS = 0.05  # the share of real files that a verdict's threshold may call fake
TIMEOUT = 300.0  # seconds for one file, without progress
MORPH_SIZE, MORPH_SECONDS = 512, 1.5
SLUG, SIZE_LIMIT_MB = "facetell-bundle", 1000.0
TRAINING_SLUG = "facetell-training"
KAGGLE_PYTHONS = ("3.12", "3.13")
