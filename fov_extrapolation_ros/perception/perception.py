"""One camera's pose, scale, depth and moving things, frame by frame.

The pose is found for every frame. Depth is worked out about ten times a second, whatever the camera's rate, and is
warped to the frames in between.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import (
    BODY_FROM_OPTICAL,
    angle_rad,
    distance_m,
    flattened,
    from_rotation_vector,
    invert,
    rigid,
    to_rotation_vector,
)
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.memory.scene import Observation, working
from fov_extrapolation_ros.perception import covariance
from fov_extrapolation_ros.perception.calibration.calibrator import Calibrator
from fov_extrapolation_ros.perception.ground import told_height
from fov_extrapolation_ros.perception.health import Fault, Patience, PictureCheck
from fov_extrapolation_ros.perception.motion import loose_prior, odometry_prior, to_grey
from fov_extrapolation_ros.perception.odometer import Odometer, Step
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.perception.scale import KNOWN_SCALE_ERROR
from fov_extrapolation_ros.perception.survey import Survey
from fov_extrapolation_ros.perception.surveyor import Surveyor
from fov_extrapolation_ros.settings import Settings

_SURVEY_PERIOD_S = 0.085  # depth is worked out anew no more often than this
_KEYFRAME_BASELINE = 0.03  # as a share of the near depth
_KEYFRAME_TURN = 0.15  # as a share of the field of view


@dataclass(frozen=True)
class _Keyframe:
    bgr: np.ndarray
    survey: Survey
    covariance: np.ndarray


class Perception:
    def __init__(self, settings: Settings, backend: Backend) -> None:
        self._settings, self._device, self._surveyor = settings, backend.device, Surveyor(settings, backend)
        self.reset()

    def reset(self) -> None:
        """Forgets everything, so that the pose starts anew."""
        self._placed: Percept | None = None  # the frame from which the pose goes on
        self._check = PictureCheck()
        self.restart()

    def restart(self) -> None:
        """Forgets the scene and the calibration, and keeps the pose."""
        self._calibrator: Calibrator | None = None
        self._is_outdated = False  # all that was seen, by a new calibration
        self._last: Percept | None = None

    def __call__(self, frame: Frame) -> Percept:
        """The observation has the camera that was found, which may differ from the frame's."""
        if not (self._calibrator and self._calibrator.suits(frame)):
            height_m = told_height(frame, self._settings)[0] * bool(frame.has_footprint or self._settings.camera_height)
            self._calibrator = Calibrator(frame.camera, frame.pose, height_m) if frame.pose else None
        frame, pose = self._calibrator.corrected(frame) if self._calibrator else (frame, None)
        if self._is_outdated:
            self._last, self._is_outdated = None, False
        percept = self._perceived(frame)
        pose = None if pose and pose.is_derived else pose
        findings = self._calibrator.findings if self._calibrator else {}
        return replace(percept, observation=replace(percept.observation, pose=pose), findings=findings)

    def _perceived(self, frame: Frame) -> Percept:
        grid = working(frame.camera)
        camera = frame.camera.resized(2 * grid.width, 2 * grid.height)
        smoothing = cv2.INTER_AREA if frame.camera.height > 2 * camera.height else cv2.INTER_LINEAR
        self._picture = cv2.resize(frame.bgr, camera.shape[::-1], interpolation=smoothing)
        grey = to_grey(self._picture)
        last = self._last
        fault = self._check(frame, grey, last.typical_depth_m if last and last.scale_source != "nothing" else math.inf)
        percept = self._follow(last, frame, grey, fault) if last and self._continues(last, frame) else None
        self._last = percept or self._start(frame, grey, camera, fault)
        if self._placed or self._last.is_usable:
            self._placed = self._last
        return self._last

    def _continues(self, last: Percept, frame: Frame) -> bool:
        has_begun = last.is_usable or last.previous_scene is not None
        return has_begun and frame.camera == last.observation.camera and _shares_world(last, frame)

    def _start(self, frame: Frame, grey: np.ndarray, camera: Camera, fault: Fault) -> Percept:
        step, placed = Step(camera, np.eye(4), "nothing", 1e-8 * np.eye(6), fault=fault), self._placed
        pose, uncertainty = self._first_pose(frame), step.covariance
        if placed and _shares_world(placed, frame):
            pose, uncertainty = _continued(placed, frame, pose)
        self._odometer, self._patience = Odometer(camera, frame.pose, frame.time_ns), Patience(frame.time_ns)
        self._since_ns, self._origin_m = frame.time_ns, pose[:3, 3]
        self._surveyor.reset()
        self._survey = self._surveyor(frame, self._picture, pose, step, triangulates=False)
        self._keep(frame, grey, step, uncertainty)
        if placed is None or placed.observation.camera != frame.camera:
            self._guess_motion(frame)  # it is needed when time is shortest, so it is compiled now
        return self._percept(frame, self._survey.unknown() if fault else self._survey, step, uncertainty, None)

    def _first_pose(self, frame: Frame) -> np.ndarray:
        if frame.pose:
            return frame.pose.odom_from_camera
        pitch, height_m = math.radians(self._settings.camera_pitch), self._settings.assumed_camera_height
        assumed = from_rotation_vector([0, pitch, 0], [0, 0, height_m]) @ BODY_FROM_OPTICAL
        return np.asarray(assumed if frame.mount is None else frame.mount)

    def _guess_motion(self, frame: Frame) -> np.ndarray | None:
        keyframe = self._keyframe
        return self._surveyor.prior.motion(keyframe.bgr, frame.bgr, frame.camera, keyframe.survey.inverse_depth)

    def _follow(self, last: Percept, frame: Frame, grey: np.ndarray, fault: Fault) -> Percept | None:
        """None if nothing of the past holds any more."""
        # Without odometry the robot may be standing, and the depth then is still the best there is.
        waits = fault is Fault.FROZEN and frame.pose is None
        picture = None if fault and not waits else grey
        step = self._odometer(picture, frame.pose, frame.time_ns, lambda: self._guess_motion(frame))
        step = replace(step, fault=fault or step.fault)
        if not self._patience.lasts(step.fault, step.is_lost, frame.time_ns):
            return None
        start = self._keyframe.survey.world_from_camera
        pose, own = (
            start @ invert(step.camera_from_keyframe),
            covariance.of_step(step.camera_from_keyframe, step.covariance, step.drift_rad),
        )
        uncertainty = covariance.propagated(self._keyframe.covariance, own, pose, pose[:3, 3] - start[:3, 3])
        self._surveyor.tracker.predict(frame.time_ns)
        if step.fault.spoils_picture:
            survey = self._survey.seen_from(pose)
            return self._percept(frame, survey if waits else survey.unknown(), step, uncertainty, last)

        baseline = distance_m(step.camera_from_keyframe) / self._survey.near_depth_m / _KEYFRAME_BASELINE
        turn = angle_rad(step.camera_from_keyframe) / frame.camera.least_field_rad / _KEYFRAME_TURN
        is_urgent = turn > 1.5 or len(step.corners) <= 0.4 * len(self._odometer.corners)
        if not is_urgent and frame.time_ns - self._survey.time_ns < _SURVEY_PERIOD_S * 1e9:
            return self._percept(frame, self._survey.seen_from(pose), step, uncertainty, last)
        is_keyframe = is_urgent or max(baseline, turn) > 1
        triangulates = is_keyframe and baseline > 0.1
        self._surveyor.scale.follow(step.basis, triangulates)
        self._survey = self._surveyor(frame, self._picture, pose, step, triangulates)
        if is_keyframe:
            self._keep(frame, grey, step, uncertainty)
        percept = self._percept(frame, self._survey, step, uncertainty, last)
        if triangulates and step.basis != "odometry":
            self._hold_scale(frame, distance_m(step.camera_from_keyframe))
        return percept

    def _keep(self, frame: Frame, grey: np.ndarray, step: Step, uncertainty: np.ndarray) -> None:
        survey = self._survey
        self._odometer.renew(grey, step.corners, survey, self._surveyor.last_prior)
        self._surveyor.keep(survey)
        self._keyframe = _Keyframe(frame.bgr, survey, uncertainty)
        if self._calibrator:
            self._is_outdated = self._calibrator.add_keyframe(frame, survey, self._odometer.corners, step)

    def _hold_scale(self, frame: Frame, travel_m: float) -> None:
        was_known = self._surveyor.scale.is_known
        factor = self._surveyor.hold_scale(frame, self._survey, travel_m)
        self._odometer.stretch(factor)
        self._survey = self._survey.stretched(factor)
        if not was_known and abs(math.log(factor)) > 0.1:
            self._since_ns = frame.time_ns + 1  # what was remembered is of another size

    def _percept(
        self, frame: Frame, survey: Survey, step: Step, uncertainty: np.ndarray, last: Percept | None
    ) -> Percept:
        by_odometry = self._calibrator.scale_error if self._calibrator else 0.0
        survey = replace(survey, scale_error=math.hypot(survey.scale_error, by_odometry))
        pose, scene = survey.world_from_camera, survey.scene(self._device)
        unit_error = math.hypot(self._surveyor.scale.error, by_odometry)
        before = last.observation if last and last.observation.since_ns == self._since_ns else None
        motion = invert(pose) @ before.world_from_camera if before else np.eye(4)
        seconds = (frame.time_ns - before.time_ns) / 1e9 if before else 0
        velocity = -np.r_[motion[:3, 3], to_rotation_vector(motion)] / seconds if seconds else np.zeros(6)
        twist = (
            covariance.of_step(motion, step.covariance, step.drift_rad) / seconds**2 if seconds else covariance.UNKNOWN
        )
        return Percept(
            Observation(
                frame.stamp_ns, frame.frame_id, frame.time_ns, self._since_ns, frame.camera, scene, pose, frame.pose
            ),
            survey.typical_depth_m,
            previous_scene=before.scene if before else None,
            from_previous=motion,
            basis=step.basis,
            velocity=velocity,
            is_usable=not step.fault.spoils_picture,
            is_lost=step.is_lost,
            fault=step.fault.value,
            scale_error=survey.scale_error,
            scale_source=survey.scale_source,
            depth_time_ns=survey.time_ns,
            tracks=self._surveyor.tracker.tracks,
            evidence=survey.evidence,
            ground=survey.ground,
            pose_covariance=covariance.with_scale(uncertainty, pose[:3, 3] - self._origin_m, unit_error),
            twist_covariance=covariance.with_scale(twist, velocity[:3], unit_error),
        )


def _shares_world(earlier: Percept, frame: Frame) -> bool:
    """Not after a jump back in time. Nor can odometry that comes late say how large a world without scale was."""
    before = earlier.observation
    changes_unit = frame.pose is not None and before.pose is None and earlier.scale_error >= KNOWN_SCALE_ERROR
    return frame.time_ns >= before.time_ns and not changes_unit


def _continued(earlier: Percept, frame: Frame, upright: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pose and its covariance across a gap that no pictures bridge. The tilt is `upright`'s, as at any start."""
    start = earlier.observation.world_from_camera
    measured = frame.pose.from_earlier(earlier.observation.pose) if frame.pose else None
    prior = loose_prior(np.eye(4), earlier.typical_depth_m) if measured is None else odometry_prior(measured)
    carried = start @ invert(prior.after_from_before)
    pose = rigid((flattened(carried @ invert(upright)) @ upright)[:3, :3], carried[:3, 3])
    own = covariance.of_step(prior.after_from_before, np.linalg.inv(prior.information()), 0.0)
    return pose, covariance.propagated(earlier.pose_covariance, own, pose, pose[:3, 3] - start[:3, 3])
