# All that depth_pose knows at one frame. With the image, `odometry` and `keyframes` it gives any view.

std_msgs/Header header  # of the camera's image
uint64 serial           # counts frames, and so tells them apart when their stamps repeat
uint32 checksum         # CRC-32 of every seventh row of the camera's own pixels, as bgr8
Observation observation
geometry_msgs/Twist velocity  # in the camera's frame, as on `odometry`

float64 typical_depth  # metres: the scene's median
float64 scale_error    # the part of the depth error that all pixels share
bool is_usable         # false for a blank or frozen picture
bool is_lost           # true if the pose is unknown for this frame
string fault           # of the camera or the odometry, in a sentence; empty if there is none
string scale_source    # "odometry", "camera height", "network" or "nothing"
# The stamp of `evidence` is the time of the frame whose depth was worked out, and warped to this one.
sensor_msgs/Image evidence  # mono8 on the scene's grid: what supports each depth. One pixel if that is not known

# The ground under the camera. `down` is 0 if it is not known.
geometry_msgs/Vector3 down  # a unit vector in the camera's frame
float64 ground_height       # metres from the camera
bool ground_is_seen

Object[] tracks  # in the frame of `odometry`
Sprite[] sprites

float64 fov_scale
KeyframeView[] keyframes  # the memory before this frame, oldest first
