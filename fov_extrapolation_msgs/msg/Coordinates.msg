# All that the aggregator needs, beside the pictures, to build one wide frame.

std_msgs/Header header         # of the camera's image
sensor_msgs/CameraInfo narrow  # at full size
sensor_msgs/CameraInfo wide    # at full size
Scene scene                    # of this frame
Warp[] keyframes               # oldest first
Warp[] previous_wide           # the two wide frames before this one, oldest first
