"""Source attribution: which generator made a picture."""
