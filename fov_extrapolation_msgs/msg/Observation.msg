# One frame's scene with the camera's poses: all that the planner needs, and nothing imagined.

std_msgs/Header header         # of the camera's image
builtin_interfaces/Time time   # its stamp or, if that is zero, when it arrived
builtin_interfaces/Time since  # the first time after the last start, cut or loss of pose
sensor_msgs/CameraInfo camera  # at full size
Scene scene
geometry_msgs/Transform world_from_camera  # refined, as on `odometry`

# The robot's own pose. odom_frame is empty when there is none.
string odom_frame
string base_frame
geometry_msgs/Transform odom_from_base
geometry_msgs/Transform base_from_camera
bool mount_is_known  # false: base_from_camera is assumed
