"""Facial keypoints, and morphs between faces."""
