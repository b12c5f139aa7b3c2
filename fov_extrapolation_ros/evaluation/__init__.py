"""Scoring the outputs against ground truth. Needs the `train` extra."""
