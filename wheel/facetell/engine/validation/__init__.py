"""Scoring runs on held-out files under test ops, and calibrating them."""
