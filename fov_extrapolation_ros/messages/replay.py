"""A recorded frame as a robot would publish it. The player and `convert` both send these."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, invert, to_rotation_vector
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.inputs.optical import footprint_of, optical_child
from fov_extrapolation_ros.messages.builder import Builder

KINDS = {
    "/tf_static": "tf2_msgs/TFMessage",
    "/tf": "tf2_msgs/TFMessage",
    "odom": "nav_msgs/Odometry",
    "camera_info": "sensor_msgs/CameraInfo",
    "image": "sensor_msgs/Image",
}


class RobotLinks:
    """The TF that joins a recording's odometry, base and camera.

    `with_guesses` adds what only the outputs rest on: an assumed mount, and the optical child of a body frame.
    """

    def __init__(self, build: Builder, with_guesses: bool = False) -> None:
        self._build, self._with_guesses = build, with_guesses
        self._fixed: dict[tuple[str, str], np.ndarray] = {}

    def __call__(self, raw: RawFrame) -> Iterator[tuple[str, Any]]:
        build, stamp, fixed = self._build, raw.time_ns, _fixed_links(raw, self._with_guesses)
        if fixed.keys() != self._fixed.keys() or not all(np.allclose(fixed[key], self._fixed[key]) for key in fixed):
            self._fixed = fixed
            if fixed:
                yield "/tf_static", build.tf(*(build.link(stamp, *frames, pose) for frames, pose in fixed.items()))
        if pose := raw.pose:
            yield "/tf", build.tf(build.link(stamp, pose.odom_frame, pose.base_frame, pose.odom_from_base))


def _fixed_links(raw: RawFrame, with_guesses: bool) -> dict[tuple[str, str], np.ndarray]:
    """By parent and child."""
    camera, pose, links = raw.frame_id or DEFAULT_CAMERA_FRAME, raw.pose, {}
    optical_from_stamped = invert(BODY_FROM_OPTICAL) if raw.has_body_axes else np.eye(4)
    if pose and (pose.mount_is_known or with_guesses):
        links[pose.base_frame, camera] = pose.base_from_camera @ optical_from_stamped
        if raw.mount is not None and (raw.has_footprint or not np.allclose(raw.mount, pose.base_from_camera)):
            links[pose.base_frame, footprint_of(pose.base_frame)] = pose.base_from_camera @ invert(raw.mount)
    elif raw.mount is not None:
        links[footprint_of(""), camera] = raw.mount @ optical_from_stamped
    if with_guesses and raw.has_body_axes:
        links[camera, optical_child(camera)] = BODY_FROM_OPTICAL
    return {(parent, child): link for (parent, child), link in links.items() if parent != child}


class Replay:
    def __init__(self, build: Builder) -> None:
        self._build, self._links = build, RobotLinks(build)
        self._before: RawFrame | None = None

    def __call__(self, raw: RawFrame, calibration: Calibration) -> Iterator[tuple[str, Any]]:
        """Topics of KINDS with their messages. The image comes last, so that it need not wait for the rest."""
        build, stamp = self._build, raw.time_ns
        yield from self._links(raw)
        if pose := raw.pose:
            in_odom = build.header(stamp, pose.odom_frame)
            yield "odom", build.odometry(in_odom, pose.base_frame, pose.odom_from_base, self._velocity(raw))
        header = build.header(stamp, raw.frame_id or DEFAULT_CAMERA_FRAME)
        yield "camera_info", build.camera_info(header, calibration.rectified, 0, calibration.lens)
        yield "image", build.image(header, raw.bgr, "bgr8")
        self._before = raw

    def _velocity(self, raw: RawFrame) -> np.ndarray:
        before = self._before
        if not (before and before.pose and raw.pose and raw.time_ns > before.time_ns):
            return np.zeros(6)
        step = invert(raw.pose.odom_from_base) @ before.pose.odom_from_base
        return np.asarray(-np.r_[step[:3, 3], to_rotation_vector(step)] * 1e9 / (raw.time_ns - before.time_ns))
