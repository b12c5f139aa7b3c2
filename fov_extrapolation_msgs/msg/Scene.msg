# What is known about one view, as images of one size: the working grid, which has 128 rows and the
# same field of view as the camera.

sensor_msgs/Image depth        # 32FC1, metres along Z. A best guess everywhere: read it with its error
sensor_msgs/Image depth_error  # 32FC1, relative: the standard deviation of log depth
sensor_msgs/Image labels       # mono8, Cityscapes train ids; 255 is unknown
sensor_msgs/Image moving       # mono8, 1 where something moves on its own
