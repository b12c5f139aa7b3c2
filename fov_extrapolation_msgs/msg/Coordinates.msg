# All that the aggregator needs, beside the pictures, to build one wide frame.

std_msgs/Header header         # of the camera's image
uint64 serial                  # counts frames, and so tells them apart when their stamps repeat
uint32 checksum                # CRC-32 of every seventh row of the camera's own pixels, as bgr8
sensor_msgs/CameraInfo narrow  # at full size
sensor_msgs/CameraInfo wide    # at full size
Scene scene                    # of this frame
sensor_msgs/Image surface      # 32FC1, metres along Z on the wide view's cells, by which the warps were made
Warp[] keyframes               # oldest first
Warp[] previous_wide           # the two wide frames before this one, oldest first
