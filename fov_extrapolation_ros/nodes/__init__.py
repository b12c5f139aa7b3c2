"""Thin rclpy wrappers round the stages: the only code that imports ROS."""
