"""Reading, cutting and warping still pictures."""
