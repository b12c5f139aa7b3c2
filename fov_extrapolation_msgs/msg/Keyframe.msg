# A remembered frame. It is sent when made, when refined, and again before it would drop out of the
# topic's history, so that a late subscriber gets the whole memory.

std_msgs/Header header   # of the camera's image
uint64 serial            # of the frame, as in Coordinates
uint32 revision          # rises when the scene is refined
sensor_msgs/Image image  # bgr8, the camera's own pixels
Scene scene
