"""A recorded frame as a robot would publish it. The player and `convert` both send these."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import invert, to_rotation_vector
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.messages.builder import Builder

KINDS = {
    "/tf_static": "tf2_msgs/TFMessage",
    "/tf": "tf2_msgs/TFMessage",
    "odom": "nav_msgs/Odometry",
    "camera_info": "sensor_msgs/CameraInfo",
    "image": "sensor_msgs/Image",
}


class Replay:
    def __init__(self, build: Builder) -> None:
        self._build = build
        self._before: RawFrame | None = None

    def __call__(self, raw: RawFrame, calibration: Calibration) -> Iterator[tuple[str, Any]]:
        """Topics of KINDS with their messages. The image comes last, so that it need not wait for the rest."""
        build, stamp, pose = self._build, raw.time_ns, raw.pose
        camera_frame = raw.frame_id or DEFAULT_CAMERA_FRAME
        if pose:
            earlier = self._before.pose if self._before else None
            moved = earlier is None or not np.allclose(earlier.base_from_camera, pose.base_from_camera)
            if moved and pose.mount_is_known and pose.base_frame != camera_frame:
                yield "/tf_static", build.tf(build.link(stamp, pose.base_frame, camera_frame, pose.base_from_camera))
            yield "/tf", build.tf(build.link(stamp, pose.odom_frame, pose.base_frame, pose.odom_from_base))
            in_odom = build.header(stamp, pose.odom_frame)
            yield "odom", build.odometry(in_odom, pose.base_frame, pose.odom_from_base, self._velocity(raw))
        header = build.header(stamp, camera_frame)
        yield (
            "camera_info",
            build.camera_info(header, calibration.rectified, 0, calibration.lens),
        )
        yield "image", build.image(header, raw.bgr, "bgr8")
        self._before = raw

    def _velocity(self, raw: RawFrame) -> np.ndarray:
        before = self._before
        if not (before and before.pose and raw.pose and raw.time_ns > before.time_ns):
            return np.zeros(6)
        step = invert(raw.pose.odom_from_base) @ before.pose.odom_from_base
        return np.asarray(-np.r_[step[:3, 3], to_rotation_vector(step)] * 1e9 / (raw.time_ns - before.time_ns))
