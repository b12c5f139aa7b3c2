"""Finds a robot's mistakes from its keyframes, and corrects its frames. A robot without any is left as it is."""

import math
from dataclasses import replace

import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import from_rotation_vector, from_twist, invert, rigid, to_twist
from fov_extrapolation_ros.geometry.tracking import to_rays
from fov_extrapolation_ros.inputs.frames import Frame, RobotPose
from fov_extrapolation_ros.inputs.transforms import PoseTrack
from fov_extrapolation_ros.memory.scene import working
from fov_extrapolation_ros.perception.calibration import findings
from fov_extrapolation_ros.perception.calibration.floor import FloorCheck
from fov_extrapolation_ros.perception.calibration.mistakes import (
    COUNT,
    DELAY_S,
    DISTANCE,
    FOCAL,
    MOUNT,
    TOLERANCES,
    TURN,
    Posterior,
)
from fov_extrapolation_ros.perception.calibration.window import KEYFRAMES, Keyframe, Window
from fov_extrapolation_ros.perception.health import Fault
from fov_extrapolation_ros.perception.motion import Corners
from fov_extrapolation_ros.perception.odometer import Step
from fov_extrapolation_ros.perception.survey import Survey

_SPACING_S = 0.29
_MOST_STRIDE = 5  # keyframes between two adjustments, once the first windows have passed
_SURE, _STILL_LIKELY = 0.95, 0.5  # probabilities of a mistake, at which its correction begins and ends
_NOTICED = 2.5  # tolerances, by which a value must change for what was mapped to be wrong
_STEADY_NS, _REACH_NS = 10**9, 2 * 10**9


class Calibrator:
    """For one camera on one robot, for as long as both are described alike."""

    def __init__(self, camera: Camera, pose: RobotPose, height_m: float) -> None:
        """`height_m` is the camera's above the floor, or 0 if that is not known."""
        self._camera, self._first, self._height_m = camera, pose, height_m
        self._window, self._floor = Window(pose.base_from_camera, 2 * working(camera).fx), FloorCheck()
        self._poses, self._odom_from_base = PoseTrack(), pose.odom_from_base
        self._keyframe: Survey | None = None
        self._added, self._distance_gain = 0, 0.0
        self._delay_s, self._delay_since_ns = 0.0, 0
        self.values = np.zeros(COUNT)  # that are in use
        self.scale_error = 0.0  # that the evidence suggests, and that is not corrected

    def suits(self, frame: Frame) -> bool:
        first, pose = self._first, frame.pose
        is_alike = pose is None or (
            pose.odom_frame == first.odom_frame and np.abs(pose.base_from_camera - first.base_from_camera).max() < 1e-3
        )
        return is_alike and frame.camera == self._camera and self._poses.stamps[-1:] <= [frame.time_ns]

    @property
    def findings(self) -> dict[int, str]:
        undecided = {COUNT: findings.UNDECIDED} if self.scale_error > 3 * TOLERANCES[DISTANCE] else {}
        return findings.described(self.values) | undecided

    def corrected(self, frame: Frame) -> tuple[Frame, RobotPose | None]:
        """Its pose follows the true motion. The second one is where the robot's own odometry had it."""
        values, pose, zoom = self.values, frame.pose, math.exp(self.values[FOCAL])
        if pose:
            last_ns = self._poses.stamps[-1] if self._poses.stamps else frame.time_ns
            self._poses.add(frame.time_ns, pose.odom_from_base)
            self._window.add_odometry(frame.time_ns / 1e9, self._step(last_ns, frame.time_ns))
            self._odom_from_base = self._advanced(last_ns, frame.time_ns) if values.any() else pose.odom_from_base
        if not values.any():
            return frame, pose
        turn, camera = from_rotation_vector(values[MOUNT]), frame.camera
        mount = None if frame.mount is None else frame.mount @ turn
        frame = replace(frame, camera=replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy), mount=mount)
        if pose is None:
            return frame, None
        pose = replace(pose, base_from_camera=pose.base_from_camera @ turn)
        exposed = replace(pose, odom_from_base=self._at(frame.time_ns - self._delay_ns))
        return replace(frame, pose=replace(pose, odom_from_base=self._odom_from_base)), exposed

    @property
    def _delay_ns(self) -> int:
        return round(1e9 * self.values[DELAY_S])

    def _at(self, time_ns: int) -> np.ndarray:
        """The nearest pose stands in across a gap."""
        stamps = self._poses.stamps
        pose = self._poses.at(time_ns, _REACH_NS)
        return self._at(min(stamps, key=lambda each: abs(each - time_ns))) if pose is None else pose

    def _step(self, start_ns: int, end_ns: int) -> np.ndarray:
        return np.asarray(invert(self._at(start_ns)) @ self._at(end_ns))

    def _advanced(self, start_ns: int, end_ns: int) -> np.ndarray:
        twist = to_twist(self._step(start_ns - self._delay_ns, end_ns - self._delay_ns))
        return np.asarray(self._odom_from_base @ from_twist(twist * np.exp(-self.values[[TURN, DISTANCE]]).repeat(3)))

    def add_keyframe(self, frame: Frame, survey: Survey, corners: Corners, step: Step) -> bool:
        """Of a corrected frame. Returns whether the calibration has changed so much that all that was seen is wrong."""
        last = self._keyframe
        if frame.pose is None or (last and survey.time_ns - last.time_ns < _SPACING_S * 1e9):
            return False
        self._keyframe, self._added, window = survey, self._added + 1, self._window
        moved = invert(last.world_from_camera) @ survey.world_from_camera if last else np.eye(4)
        if self._height_m and step.basis == "odometry" and frame.mount is not None:
            down, travel_m = -frame.pose.odom_from_camera[2, :3], moved[:3, 3] @ moved[:3, :3]
            self._floor.add(survey, down, travel_m, self._height_m, self.values)
        unit, corners = math.exp(self.values[DISTANCE]), corners[~corners.may_move]
        rays = to_rays(corners.pixels, self._camera.resized(step.camera.width, step.camera.height))
        rays[:, 2] = np.maximum(corners.inverse_depth, 0.2 / survey.typical_depth_m) / unit
        before = window.keyframes[-1].world_from_camera if last else np.eye(4)
        pose = before @ rigid(moved[:3, :3], unit * moved[:3, 3])
        has_odometry = step.fault is not Fault.ODOMETRY_STOPPED
        window.add_keyframe(Keyframe(survey.time_ns / 1e9, corners.ids, rays, pose, has_odometry))
        if self._added < 3 or self._added % min(max(1, self._added // KEYFRAMES), _MOST_STRIDE):
            return False
        evidence = window.adjusted(self._distance_gain).plus(self._floor.evidence())
        return self._decide(Posterior(evidence), survey.time_ns)

    def _decide(self, posterior: Posterior, time_ns: int) -> bool:
        used, self._distance_gain = self.values, posterior.mean[DISTANCE]
        values = posterior.mean * (posterior.wrongness > np.where(used, _STILL_LIKELY, _SURE))
        # A delay can hide any fault of the odometry's newest steps, but only by growing as time goes on.
        if abs(values[DELAY_S] - self._delay_s) > _NOTICED * TOLERANCES[DELAY_S]:
            self._delay_s, self._delay_since_ns = values[DELAY_S], time_ns
        if time_ns - self._delay_since_ns < _STEADY_NS:
            values[DELAY_S] = used[DELAY_S]
        is_noticed = np.abs(values - used) > _NOTICED * TOLERANCES
        is_noticed[[TURN, DELAY_S]] = False  # the pictures had set the poses right
        if not is_noticed.any():
            values[FOCAL] = used[FOCAL]  # any change of it is a new camera
        if is_noticed[MOUNT].any():
            self._floor = FloorCheck()
        self.values, self.scale_error = values, float(posterior.misses(values)[DISTANCE])
        return bool(is_noticed.any())
