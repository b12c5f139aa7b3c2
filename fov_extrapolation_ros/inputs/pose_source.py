"""The robot's pose at an image's time: from odometry if there is any, else from TF."""

from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.timeline import time_of
from fov_extrapolation_ros.inputs.transforms import LATE_NS, PoseTrack, Transforms, chain_to_root, matrix_of

_REACH_NS = 50 * 10**6  # how far a pose is carried past its last sample
_SILENCE_NS = 10**9  # after which a source is no longer waited for
_BODY_FRAMES = ("base_link", "base_footprint")


class PoseSource:
    def __init__(self, transforms: Transforms) -> None:
        self._transforms = transforms
        self._odometry = PoseTrack()
        self._odom_frame, self._base_frame = "odom", "base_link"
        self.description = "none"
        self.damaged = 0

    def add_odometry(self, message: Any, arrived_ns: int) -> None:
        """`message` is an Odometry, or a PoseStamped or PoseWithCovarianceStamped of base_link."""
        pose = getattr(message.pose, "pose", message.pose)
        matrix = matrix_of(pose.position, pose.orientation)
        if matrix is None:
            self.damaged += 1
            return
        self._odometry.add(time_of(message, arrived_ns), matrix)
        self._odom_frame = message.header.frame_id.lstrip("/") or "odom"
        self._base_frame = getattr(message, "child_frame_id", "").lstrip("/") or "base_link"

    def jump_back(self, time_ns: int, camera_frame: str) -> None:
        """The images have jumped back. Poses that have not yet done so belong to the time before."""
        if self._odometry.stamps[-1:] > [time_ns + LATE_NS]:
            self._odometry = PoseTrack()
        latest = self._transforms.lookup(self._fixed_frame(camera_frame), camera_frame, None)
        if latest and latest[0] > time_ns + LATE_NS:
            self._transforms.clear()

    def newest_ns(self, near_ns: int, camera_frame: str) -> int | None:
        """The time of the newest pose, or None if no source has spoken lately."""
        if self._odometry.stamps and near_ns - self._odometry.stamps[-1] < _SILENCE_NS:
            return self._odometry.stamps[-1]
        latest = self._transforms.lookup(self._fixed_frame(camera_frame), camera_frame, None)
        return latest[0] if latest and latest[0] and near_ns - latest[0] < _SILENCE_NS else None

    def has_reached(self, time_ns: int, camera_frame: str) -> bool:
        """Whether the poses have caught up, so that waiting would gain nothing."""
        newest = self.newest_ns(time_ns, camera_frame)
        return newest is not None and newest >= time_ns

    def at(self, time_ns: int, camera_frame: str) -> RobotPose | None:
        pose, self.description = self._find(time_ns, camera_frame)
        return pose

    def _find(self, time_ns: int, camera_frame: str) -> tuple[RobotPose | None, str]:
        if (odom_from_base := self._odometry.at(time_ns, _REACH_NS)) is not None:
            odom, base = self._odom_frame, self._base_frame
            mount = np.eye(4) if base == camera_frame else self._near(base, camera_frame, time_ns)
            if mount is None:
                assumed = f"odometry; no TF from {base} to {camera_frame}, so a forward camera is assumed"
                return RobotPose(odom, base, odom_from_base, BODY_FROM_OPTICAL, mount_is_known=False), assumed
            return _looking_forward(odom, base, odom_from_base, mount, camera_frame), "odometry"
        chain = chain_to_root(self._transforms.parents(), camera_frame)
        fixed = self._fixed_frame(camera_frame)
        base = next((frame for frame in chain[: chain.index(fixed)] if _is_body(frame)), camera_frame)
        latest = self._transforms.lookup(fixed, camera_frame, None)
        # A tree of fixed links alone says nothing about motion.
        if latest and latest[0]:
            odom_from_base, mount = self._near(fixed, base, time_ns), self._near(base, camera_frame, time_ns)
            if odom_from_base is not None and mount is not None:
                return _looking_forward(fixed, base, odom_from_base, mount, camera_frame), f"TF from {fixed}"
        return None, "none"

    def _fixed_frame(self, camera_frame: str) -> str:
        """`odom` if the camera hangs under it, since `map` above it may jump (REP 105); else the root."""
        chain = chain_to_root(self._transforms.parents(), camera_frame)
        return next((frame for frame in chain if frame.split("/")[-1] == "odom"), chain[-1])

    def _near(self, target: str, source: str, time_ns: int) -> np.ndarray | None:
        if found := self._transforms.lookup(target, source, time_ns):
            return found[1]
        latest = self._transforms.lookup(target, source, None)
        return latest[1] if latest and abs(latest[0] - time_ns) <= _REACH_NS else None


def _is_body(frame: str) -> bool:
    return frame.split("/")[-1] in _BODY_FRAMES


def _looking_forward(
    odom: str, base: str, odom_from_base: np.ndarray, mount: np.ndarray, camera_frame: str
) -> RobotPose:
    """Drivers often stamp an image with a body frame, such as `camera_link`. The camera then looks along its x."""
    if base == camera_frame:
        has_body_axes = _is_body(base) or (base.endswith("_link") and "optical" not in base)
    else:  # an optical frame with z straight up would look at the ceiling
        has_body_axes = "optical" not in camera_frame and mount[2, 2] > 0.7
    return RobotPose(odom, base, odom_from_base, mount @ BODY_FROM_OPTICAL if has_body_axes else mount)
