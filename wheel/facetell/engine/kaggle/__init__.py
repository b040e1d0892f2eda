"""The bundle, the submission notebook, and Kaggle's conventions."""
