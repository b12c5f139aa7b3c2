"""The pipeline's state, advanced by one call per frame. Nothing here knows ROS."""
