"""Decisions about pixels, calibration and pose that the nodes and the command line share."""
