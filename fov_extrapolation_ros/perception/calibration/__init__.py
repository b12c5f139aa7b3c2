"""The robot's calibration, found while it drives: its odometry, its stamps, its mount and its lens."""
