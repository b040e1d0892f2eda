"""Pixels in, pixels out: video, pictures, faces and augmentation."""
