"""The robot's pose at an image's time: from odometry if there is any, else from TF."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL
from fov_extrapolation_ros.inputs.frames import RawFrame, RobotPose
from fov_extrapolation_ros.inputs.odometry import FLU_FROM_FRD, Reckoning, axes_down, is_named_down, with_z_up
from fov_extrapolation_ros.inputs.optical import footprint_of, has_body_axes, is_base, optical_child
from fov_extrapolation_ros.inputs.timeline import time_of
from fov_extrapolation_ros.inputs.transforms import LATE_NS, PoseTrack, Transforms, chain_to_root

_REACH_NS = 50 * 10**6  # how far a pose is carried past its last sample
_SILENCE_NS = 10**9  # after which a source is no longer waited for
_Mounts = Callable[[str], np.ndarray | None]  # of the camera, on the base that is named


class PoseSource:
    """`odom_frame` and `base_frame` are guessed where they are empty."""

    def __init__(self, transforms: Transforms, odom_frame: str = "", base_frame: str = "") -> None:
        self._transforms = transforms
        self._named_odom, self._named_base = odom_frame.lstrip("/"), base_frame.lstrip("/")
        self._odometry, self._reckoning = PoseTrack(), Reckoning()
        self._odometry_parent = self._odometry_child = ""
        self.description = "none"
        self.damaged = 0

    def add_odometry(self, message: Any, arrived_ns: int) -> None:
        """`message` is an Odometry, or a PoseStamped or PoseWithCovarianceStamped of the base."""
        matrix = self._reckoning(message, time_of(message, arrived_ns))
        if matrix is None:
            self.damaged += 1
            return
        self._odometry.add(time_of(message, arrived_ns), matrix)
        self._odometry_parent = message.header.frame_id.lstrip("/") or self._named_odom or "odom"
        self._odometry_child = getattr(message, "child_frame_id", "").lstrip("/") or self._named_base or "base_link"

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

    def located(self, raw: RawFrame) -> RawFrame:
        """The frame with its pose, its mount and its axes."""
        time_ns, camera = raw.time_ns, raw.frame_id
        body_axes = self.has_body_axes(camera)
        mount_on = cache(partial(self._mount, camera, body_axes, time_ns))  # each look-up in TF is slow
        pose, self.description = self._find(time_ns, camera, mount_on)
        base, mount = self._ground_mount(camera, mount_on)
        if pose and (upright := with_z_up(pose)) is not pose:
            if mount is not None and base == pose.base_frame:
                mount = upright.base_from_camera
            pose, self.description = upright, f"{self.description}; its z points down, so it is turned over"
        return replace(raw, pose=pose, mount=mount, body_axes=body_axes, has_footprint=base == footprint_of(base))

    def at(self, time_ns: int, camera_frame: str) -> RobotPose | None:
        mount_on = partial(self._mount, camera_frame, self.has_body_axes(camera_frame), time_ns)
        return self._find(time_ns, camera_frame, mount_on)[0]

    def has_body_axes(self, camera_frame: str) -> bool:
        for base in (self._base(camera_frame), self._odometry_child):
            can_tell = base not in ("", camera_frame) and "optical" not in base
            if can_tell and (mount := self._transforms.lookup(base, camera_frame, None)):
                return has_body_axes(camera_frame, FLU_FROM_FRD @ mount[1] if is_named_down(base) else mount[1])
        # A node that knows the mount may have published the child already.
        return (
            camera_frame == self._named_base
            or has_body_axes(camera_frame)
            or optical_child(camera_frame) in self._transforms.parents()
        )

    def _find(self, time_ns: int, camera_frame: str, mount_on: _Mounts) -> tuple[RobotPose | None, str]:
        if (odom_from_child := self._odometry.at(time_ns, _REACH_NS)) is not None:
            odom, base = self._odometry_parent, self._named_base or self._odometry_child
            # A child that TF does not join to the named base is taken to be that base.
            child_from_base = self._near(self._odometry_child, base, time_ns)
            odom_from_base = odom_from_child if child_from_base is None else odom_from_child @ child_from_base
            source, integrates = "odometry", self._reckoning.integrates
            if integrates:
                odom, source = f"{odom}_fov_integrated", "the odometry's twist, as its pose stays at zero"
            if (mount := mount_on(base)) is not None:
                return RobotPose(odom, base, odom_from_base, mount, True, integrates), source
            is_down = axes_down(odom, base, odom_from_base, None)[1]
            forward = FLU_FROM_FRD @ BODY_FROM_OPTICAL if is_down else BODY_FROM_OPTICAL
            assumed = f"{source}; no TF from {base} to {camera_frame}, so a forward camera is assumed"
            return RobotPose(odom, base, odom_from_base, forward, False, integrates), assumed
        fixed, base = self._fixed_frame(camera_frame), self._base(camera_frame) or camera_frame
        latest = self._transforms.lookup(fixed, camera_frame, None)
        # A tree of fixed links alone says nothing about motion.
        if latest and latest[0]:
            fixed_from_base, mount = self._near(fixed, base, time_ns), mount_on(base)
            if fixed_from_base is not None and mount is not None:
                return RobotPose(fixed, base, fixed_from_base, mount), f"TF from {fixed}"
        named = ", ".join(filter(None, (self._named_odom, self._named_base)))
        return None, f"none; TF does not lead from {named} to {camera_frame}" if named else "none"

    def _fixed_frame(self, camera_frame: str) -> str:
        """`odom` if the camera hangs under it, since `map` above it may jump (REP 105); else the root."""
        chain = chain_to_root(self._transforms.parents(), camera_frame)
        return self._named_odom or next((frame for frame in chain if frame.split("/")[-1] == "odom"), chain[-1])

    def _base(self, camera_frame: str) -> str:
        """Empty if TF has none above the camera."""
        return self._named_base or next(filter(is_base, chain_to_root(self._transforms.parents(), camera_frame)), "")

    def _mount(self, camera_frame: str, body_axes: bool, time_ns: int, base: str) -> np.ndarray | None:
        """base_from_camera, with optical axes."""
        mount = self._near(base, camera_frame, time_ns)
        return mount @ BODY_FROM_OPTICAL if mount is not None and body_axes else mount

    def _ground_mount(self, camera_frame: str, mount_on: _Mounts) -> tuple[str, np.ndarray | None]:
        """With its base: the footprint if there is one, since that lies on the ground."""
        base = self._base(camera_frame) or self._odometry_child
        candidates = (frame for frame in (footprint_of(base), base) if frame not in ("", camera_frame))
        return next(((frame, mount) for frame in candidates if (mount := mount_on(frame)) is not None), ("", None))

    def _near(self, target: str, source: str, time_ns: int) -> np.ndarray | None:
        if found := self._transforms.lookup(target, source, time_ns):
            return found[1]
        latest = self._transforms.lookup(target, source, None)
        return latest[1] if latest and abs(latest[0] - time_ns) <= _REACH_NS else None
