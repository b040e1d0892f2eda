"""Video or face picture → the probability of a fake."""
