"""Recognising a sensor that has failed. What it delivers then must create nothing."""

from enum import Enum

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m
from fov_extrapolation_ros.inputs.frames import Frame, RobotPose

_DARKEST, _LEAST_DETAIL = 10, 3  # grey levels
_DETAILED_SHARE = 0.005
_VISIBLE_RAD = 0.015
_FROZEN_S, _LOST_S = 0.3, 1.0
_STANDING_M, _STANDING_RAD = 0.02, 0.01  # by which the odometry of a robot that stands may waver


class Fault(str, Enum):
    """Each text is what the diagnostics say."""

    NONE = ""
    DARK = "the picture is dark: check the light and the lens cap"
    BLANK = "the picture is blank: the camera is covered, blinded, or faces a plain surface"
    FROZEN = "the picture is frozen: check the camera's driver, and that the robot is not stuck"
    UNTRACKED = "the picture has nothing in common with the last keyframe, so the pose is lost"
    ODOMETRY_STOPPED = "the odometry stands still while the pictures move: check its source"
    ODOMETRY_CONTRADICTED = "the odometry contradicts the pictures: check its stamps and the camera's mount"
    ODOMETRY_SLIPS = "the odometry's steps are not as long as the pictures show: the wheels may slip"

    @property
    def spoils_picture(self) -> bool:
        return self in (Fault.DARK, Fault.BLANK, Fault.FROZEN, Fault.UNTRACKED)


# A fault that lasts this long ends all that was remembered.
_PATIENCE_S = {
    Fault.UNTRACKED: 0.085,  # one picture of something else is damage, and more are a cut
    Fault.ODOMETRY_SLIPS: 2.0,  # slip does not last, so it is the pictures' scale that is wrong
}


class PictureCheck:
    def __init__(self) -> None:
        self._rows, self._since_ns = np.zeros(0), 0
        self._small: np.ndarray = np.zeros(0)
        self._pose: RobotPose | None = None
        self._repeated_from: RobotPose | None = None

    def __call__(self, frame: Frame, grey: np.ndarray, depth_m: float) -> Fault:
        """`depth_m` is the scene's typical one, or infinite if that is not known."""
        small = cv2.pyrDown(cv2.pyrDown(grey))  # in which the sensor's noise has averaged out
        is_frozen = self._repeats(frame) | self._lags(frame, small, depth_m)
        detail = cv2.absdiff(small, cv2.blur(small, (5, 5)))
        if frame.mask is not None:
            inner = cv2.erode(cv2.resize(frame.mask.view(np.uint8), small.shape[::-1]), np.ones((7, 7), np.uint8)) > 0
            small, detail = small[inner], detail[inner]
        if np.count_nonzero(detail >= _LEAST_DETAIL) <= _DETAILED_SHARE * detail.size:
            return Fault.DARK if small.sum() < _DARKEST * small.size else Fault.BLANK
        return Fault.FROZEN if is_frozen else Fault.NONE

    def _repeats(self, frame: Frame) -> bool:
        """A simulator rightly repeats its picture while the robot stands, but only odometry can vouch for that."""
        if frame.time_ns < self._since_ns or not np.array_equal(frame.bgr[::8], self._rows):
            self._rows, self._since_ns, self._repeated_from = frame.bgr[::8].copy(), frame.time_ns, None
        step = frame.pose.from_earlier(self._repeated_from) if frame.pose else None
        if frame.pose and step is None:
            self._repeated_from, step = frame.pose, np.eye(4)
        stands = step is not None and distance_m(step) < _STANDING_M and angle_rad(step) < _STANDING_RAD
        return not stands and frame.time_ns - self._since_ns >= _FROZEN_S * 1e9

    def _lags(self, frame: Frame, small: np.ndarray, depth_m: float) -> bool:
        """Whether nothing but noise has changed, although the odometry says that everything should have."""
        step = frame.pose.from_earlier(self._pose) if frame.pose else None
        if (
            step is None
            or small.shape != self._small.shape
            or (cv2.absdiff(small, self._small) >= _LEAST_DETAIL).mean() > _DETAILED_SHARE
        ):
            self._small, self._pose = small, frame.pose
            return False
        return angle_rad(step) + distance_m(step) / depth_m > _VISIBLE_RAD


class Patience:
    """Decides how long the past is still believed while something is wrong."""

    def __init__(self, time_ns: int) -> None:
        self._fault, self._fault_ns, self._placed_ns = Fault.NONE, time_ns, time_ns

    def lasts(self, fault: Fault, is_lost: bool, time_ns: int) -> bool:
        if fault is not self._fault:
            self._fault, self._fault_ns = fault, time_ns
        if not is_lost:
            self._placed_ns = time_ns
        is_over = time_ns - self._fault_ns >= _PATIENCE_S.get(fault, np.inf) * 1e9
        return not is_over and time_ns - self._placed_ns < _LOST_S * 1e9
