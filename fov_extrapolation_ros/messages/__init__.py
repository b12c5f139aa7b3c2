"""Results as ROS messages, for rclpy and for bag files alike."""
