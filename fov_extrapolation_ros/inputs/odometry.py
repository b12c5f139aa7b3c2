"""Odometry as robots really publish it: with only a twist, or with z down."""

import re
from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, from_twist, rigid
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.transforms import LONGEST_GAP_NS, matrix_of

FLU_FROM_FRD = rigid(np.diag([1, -1, -1]))
_ENU_FROM_NED = rigid([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
_NOTICED = 0.02  # metres or radians, by which a twist that is only noise would not move a robot


class Reckoning:
    """Each message's pose. For as long as all of them leave it at zero, their twists are added up instead."""

    def __init__(self) -> None:
        self.integrates = self._has_pose = False
        self._pose, self._twist, self._time_ns = np.eye(4), np.zeros(6), 0

    def __call__(self, message: Any, time_ns: int) -> np.ndarray | None:
        """None if it is damaged."""
        given = getattr(message.pose, "pose", message.pose)
        pose, place = matrix_of(given.position, given.orientation), given.position
        if not self._has_pose and pose is not None and not np.array_equal(pose, np.eye(4)):
            self._has_pose, self.integrates = True, False
        if self._has_pose or not hasattr(message, "twist") or any((place.x, place.y, place.z)):
            return pose
        rates = message.twist.twist
        twist = np.array([getattr(part, axis) for part in (rates.angular, rates.linear) for axis in "xyz"])
        if not np.isfinite(twist).all():
            return None if self.integrates else pose
        if 0 < time_ns - self._time_ns < LONGEST_GAP_NS:
            self._pose = self._pose @ from_twist((self._twist + twist) / 2 * (time_ns - self._time_ns) / 1e9)
        self._twist, self._time_ns = twist, time_ns
        self.integrates |= max(distance_m(self._pose), angle_rad(self._pose)) > _NOTICED
        return self._pose if self.integrates or pose is not None else None


def is_named_down(frame: str) -> bool:
    """REP 103's suffix for a world, or an autopilot's for a body."""
    return bool({"ned", "frd"} & set(re.split("[_/]", frame.lower())))


def axes_down(odom: str, base: str, odom_from_base: np.ndarray, mount: np.ndarray | None) -> tuple[bool, bool]:
    """Whether the world's z points down, and whether the base's does. A robot is taken to be upright."""
    is_turned_over = bool(odom_from_base[2, 2] < 0)
    if is_named_down(odom):
        return True, not is_turned_over
    # Without names: taken for z up, the camera would hang upside down, under its base and under the ground.
    hangs = mount is not None and mount[2, 1] > 0.5 and mount[2, 3] < 0 and (odom_from_base @ mount)[2, 3] < 0
    return (not is_turned_over, True) if is_named_down(base) or hangs else (False, False)


def with_z_up(pose: RobotPose) -> RobotPose:
    """Frames that are turned over get names of their own."""
    world, base = axes_down(pose.odom_frame, pose.base_frame, pose.odom_from_base, pose.base_from_camera)
    if not (world or base):
        return pose
    turn_world, turn_base = _ENU_FROM_NED if world else np.eye(4), FLU_FROM_FRD if base else np.eye(4)
    return RobotPose(
        "fov_odom_enu", "fov_base_flu", turn_world @ pose.odom_from_base @ turn_base, turn_base @ pose.base_from_camera,
        pose.mount_is_known, is_derived=True,
    )  # fmt: skip
