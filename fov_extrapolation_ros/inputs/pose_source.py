"""The robot's pose at an image's stamp: from odometry if there is any, else from TF."""

from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RobotPose
from fov_extrapolation_ros.inputs.transforms import PoseTrack, Transforms, chain_to_root, matrix_of, stamp_ns

_REACH_NS = 50 * 10**6  # how far a pose is carried past its last sample
_SILENCE_NS = 2 * 10**9  # after which a source is no longer waited for
_BODY_FRAMES = ("base_link", "base_footprint")


class PoseSource:
    def __init__(self, transforms: Transforms) -> None:
        self._transforms = transforms
        self._odometry = PoseTrack()
        self._odom_frame, self._base_frame = "odom", "base_link"
        self.description = "none"

    def add_odometry(self, message: Any) -> None:
        """`message` is an Odometry. One that holds NaN is passed over."""
        pose = matrix_of(message.pose.pose.position, message.pose.pose.orientation)
        if pose is not None:
            self._odometry.add(stamp_ns(message), pose)
            self._odom_frame = message.header.frame_id.lstrip("/") or "odom"
            self._base_frame = message.child_frame_id.lstrip("/") or "base_link"

    def newest_stamp(self, camera_frame: str, near: int) -> int | None:
        """The stamp of the newest pose, or None if no source has spoken lately."""
        if self._odometry.stamps and near - self._odometry.stamps[-1] < _SILENCE_NS:
            return self._odometry.stamps[-1]
        latest = self._transforms.lookup(self._fixed_frame(camera_frame), camera_frame, None)
        return latest[0] if latest and latest[0] and near - latest[0] < _SILENCE_NS else None

    def has_reached(self, image: Any) -> bool:
        """Whether the poses have caught up with an image message, so that waiting would gain nothing."""
        newest = self.newest_stamp(image.header.frame_id.lstrip("/") or DEFAULT_CAMERA_FRAME, stamp_ns(image))
        return newest is not None and newest >= stamp_ns(image)

    def at(self, stamp: int, camera_frame: str) -> RobotPose | None:
        camera_frame = camera_frame or DEFAULT_CAMERA_FRAME
        # An image stamped with a body frame still looks forward, not up that frame's z axis.
        to_optical = BODY_FROM_OPTICAL if camera_frame in _BODY_FRAMES else np.eye(4)
        if (odom_from_base := self._odometry.at(stamp, _REACH_NS)) is not None:
            mount = np.eye(4) if self._base_frame == camera_frame else self._near(self._base_frame, camera_frame, stamp)
            self.description = "odometry"
            if mount is None:
                self.description += f"; no TF from {self._base_frame} to {camera_frame}, so a forward camera is assumed"
                return RobotPose(self._odom_frame, self._base_frame, odom_from_base, BODY_FROM_OPTICAL, False)
            return RobotPose(self._odom_frame, self._base_frame, odom_from_base, mount @ to_optical)
        fixed = self._fixed_frame(camera_frame)
        if (pose := self._moving(fixed, camera_frame, stamp)) is not None:
            self.description = f"TF from {fixed}"
            return RobotPose(fixed, camera_frame, pose, to_optical)
        self.description = "none"
        return None

    def _fixed_frame(self, camera_frame: str) -> str:
        """`odom` if the camera hangs under it, since `map` above it may jump (REP 105); else the root."""
        chain = chain_to_root(self._transforms.parents(), camera_frame)
        return next((frame for frame in chain if frame.split("/")[-1] == "odom"), chain[-1])

    def _moving(self, target: str, source: str, stamp: int) -> np.ndarray | None:
        """A tree of fixed links alone says nothing about motion."""
        latest = self._transforms.lookup(target, source, None)
        return self._near(target, source, stamp) if latest and latest[0] else None

    def _near(self, target: str, source: str, stamp: int) -> np.ndarray | None:
        if found := self._transforms.lookup(target, source, stamp):
            return found[1]
        latest = self._transforms.lookup(target, source, None)
        return latest[1] if latest and abs(latest[0] - stamp) <= _REACH_NS else None
