"""The input topics' types and default names."""

RAW_TYPE, COMPRESSED_TYPE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
FFMPEG_TYPE, FOXGLOVE_VIDEO_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo"
IMAGE_TYPES = (RAW_TYPE, COMPRESSED_TYPE, FFMPEG_TYPE, FOXGLOVE_VIDEO_TYPE)
# image_transport's endings, best first.
TRANSPORTS = ("/zstd", "/compressed", "/ffmpeg", "/foxglove", "/compressedDepth")
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
POSE_TYPES = ("nav_msgs/msg/Odometry", "geometry_msgs/msg/PoseStamped", "geometry_msgs/msg/PoseWithCovarianceStamped")
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")

# As kitti2bag names them.
DEFAULT_IMAGE = "/kitti/camera_color_left/image_raw"
DEFAULT_ODOM = "/odom"


def without_transport(image_topic: str) -> str:
    return next((image_topic.removesuffix(each) for each in TRANSPORTS if image_topic.endswith(each)), image_topic)


def info_topic_beside(image_topic: str) -> str:
    if image_topic.endswith("/image/data"):  # as RealSense Viewer names them
        return f"{image_topic.removesuffix('/image/data')}/info/camera_info"
    folder, slash, _ = without_transport(image_topic).rpartition("/")
    return f"{folder}{slash}camera_info"
