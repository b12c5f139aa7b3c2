"""The TF that kitti2bag's odometry bags leave out."""

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, rigid

_CAMERAS = ("camera_gray_left", "camera_gray_right", "camera_color_left", "camera_color_right")


def missing_links(parents: dict[str, str], camera: str, projection: np.ndarray) -> list[tuple[str, str, np.ndarray]]:
    """Their one link is from `world`, whose y points down, to `camera_left`, which is camera 0 and stamps no image.

    `projection` is the image's P, whose last column is its offset from camera 0. Returns parent, child and pose.
    """
    if camera not in _CAMERAS or camera in parents or parents.get("camera_left") != "world":
        return []
    offset = -np.linalg.lstsq(projection[:, :3], projection[:, 3], rcond=None)[0]
    upright = [] if "world" in parents else [("odom", "world", BODY_FROM_OPTICAL)]
    return [("camera_left", camera, rigid(np.eye(3), offset)), *upright]
