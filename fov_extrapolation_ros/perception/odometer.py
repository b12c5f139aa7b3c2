"""The camera's pose against the last keyframe: odometry refined by the images, or the images alone.

Tracking against a keyframe, not the previous frame, lets slow motion add up and makes a bad frame cost nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from fov_extrapolation_ros.geometry import tracking
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, interpolate, invert, rigid, to_rotation_vector
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.perception.health import Fault
from fov_extrapolation_ros.perception.medians import median
from fov_extrapolation_ros.perception.motion import (
    FEWEST_CORNERS,
    LEAST_JITTER_RAD,
    USUAL_JITTER_RAD,
    Corners,
    Matches,
    drift_rad,
    loose_prior,
    nearest_at,
    odometry_prior,
    ray_error_rad,
    values_at,
)
from fov_extrapolation_ros.perception.prior import Prior
from fov_extrapolation_ros.perception.survey import Survey
from fov_extrapolation_ros.perception.two_view import TwoViews

_CONVINCING = 0.7  # share of the corners that agree; below it, a second opinion is sought
_PLENTY_OF_CORNERS = 60
_SLIP = 0.45  # in the log of a step's length
_LENGTH_ERROR, _LEAST_CORRECTION = 0.08, 0.01  # the same
_VISIBLE_RAD = 0.015
_BLURRING_PX = 8.0
_CORNER_IDS = count()
Guess = Callable[[], np.ndarray | None]


@dataclass(frozen=True)
class Step:
    camera: Camera  # of the grey picture, in whose pixels the corners are
    camera_from_keyframe: np.ndarray
    basis: str  # "odometry", "images", or "nothing" when the last motion is carried on
    covariance: np.ndarray  # (6, 6), of rotation then translation
    corners: Corners = field(default_factory=Corners.none)  # that agree, in this frame
    surprises: np.ndarray = field(default_factory=lambda: np.zeros(0))  # as `Triangulation`'s
    jitter_rad: float = 0.0  # of the odometry's rotation
    spin_rad_s: np.ndarray = field(default_factory=lambda: np.zeros(3))  # since the last frame
    length_misfit: float = 0.0  # the log of the step's length over what the landmarks say, without its sign
    drift_rad: float = 0.0  # the error of its turn that `covariance` leaves out
    fault: Fault = Fault.NONE

    @property
    def is_lost(self) -> bool:
        return self.fault is Fault.UNTRACKED or (self.fault.spoils_picture and self.basis == "nothing")


class Odometer:
    def __init__(self, camera: Camera, pose: RobotPose | None, time_ns: int) -> None:
        """`camera` is that of the grey pictures."""
        self.camera, self._pose, self._time_ns = camera, pose, time_ns
        self._last_step, self._last_step_ns = np.eye(4), 0
        self._camera_from_keyframe = self._by_odometry = np.eye(4)
        self._has_stopped = self._has_coasted = self._was_lost = False
        self.corners, self._jitter_rad = Corners.none(), USUAL_JITTER_RAD
        self._elapsed_s, self._spin_rad_s = math.inf, np.zeros(3)

    def renew(self, grey: np.ndarray, held: Corners, survey: Survey, prior: Prior) -> None:
        """Makes this frame the keyframe. Corners that are no landmarks get its survey's depth."""
        # How far the images had to turn the odometry tells how good it is.
        if correction := angle_rad(self._camera_from_keyframe @ invert(self._by_odometry)):
            self._jitter_rad += 0.15 * (min(correction, 0.03) / 1.5 - self._jitter_rad)
        held = held[values_at(survey.is_trackable, held.pixels, self.camera)]
        pixels = np.concatenate([held.pixels, tracking.find_corners(grey, survey.is_trackable, held.pixels)])
        new = len(pixels) - len(held)
        self._grey, self.corners = (
            grey,
            Corners(
                pixels,
                nearest_at(survey.inverse_depth, pixels, self.camera).astype(float),
                values_at(survey.shape_error, pixels, self.camera).astype(float),
                np.r_[held.is_landmark, np.zeros(new, bool)],
                values_at(prior.may_move, pixels, self.camera),
                np.exp(nearest_at(prior.log_inverse_depth, pixels, self.camera)),
                np.r_[held.ids, np.fromiter(_CORNER_IDS, int, new)],
            ),
        )
        for own, known in ((self.corners.inverse_depth, held.inverse_depth), (self.corners.error, held.error)):
            own[self.corners.is_landmark] = known[held.is_landmark]
        self._camera_from_keyframe = self._by_odometry = np.eye(4)
        self._depth_m = survey.typical_depth_m
        self._has_coasted, self._keyframe_spin_rad_s = False, self._spin_rad_s

    def stretch(self, factor: float) -> None:
        self.corners = replace(self.corners, inverse_depth=self.corners.inverse_depth / factor)
        self._last_step, self._camera_from_keyframe, self._by_odometry = (
            rigid(each[:3, :3], factor * each[:3, 3])
            for each in (self._last_step, self._camera_from_keyframe, self._by_odometry)
        )

    def __call__(self, grey: np.ndarray | None, pose: RobotPose | None, time_ns: int, guess: Guess) -> Step:
        """`grey` is None for a picture that is of no use. `guess` gives a second start for the search."""
        elapsed_ns = time_ns - self._time_ns
        self._elapsed_s = elapsed_ns / 1e9 or math.inf
        carried_on = interpolate(np.eye(4), self._last_step, min(elapsed_ns / max(self._last_step_ns, 1), 4))
        increment = pose.from_earlier(self._pose) if pose else None
        stands = increment is not None and distance_m(increment) + angle_rad(increment) < 1e-6
        self._has_stopped &= stands
        measured = None if increment is None or self._has_stopped else increment @ self._by_odometry
        predicted, mount_is_known = carried_on @ self._camera_from_keyframe, bool(pose and pose.mount_is_known)

        if grey is None:
            step = None
        elif measured is None:
            step = self._track_alone(grey, predicted, guess)
        else:
            step = self._track(grey, measured, mount_is_known, predicted)
        if step is None:
            is_plausible = increment is not None and distance_m(increment) < distance_m(carried_on) + self._depth_m / 2
            step = self._coast(measured if is_plausible else None, predicted)
            # Odometry bridges a blur or a plain wall, but two sharp pictures that do not match are a cut.
            is_hard = len(self.corners) < _PLENTY_OF_CORNERS or self._has_coasted
            is_hard |= increment is not None and angle_rad(increment) * self.camera.fx > _BLURRING_PX
            if grey is not None and (self._was_lost or not (is_hard and step.basis == "odometry")):
                step = replace(step, fault=Fault.UNTRACKED)
        self._has_coasted, self._was_lost = self._has_coasted or grey is None, step.is_lost

        moved = step.camera_from_keyframe @ invert(self._camera_from_keyframe)
        if stands and step.basis == "images":
            self._has_stopped = distance_m(moved) / self._depth_m + angle_rad(moved) > 0.002 * elapsed_ns / 1e9
            step = replace(step, fault=Fault.ODOMETRY_STOPPED)
        if step.corners:
            spin_change = step.spin_rad_s - self._keyframe_spin_rad_s
            drift = drift_rad(step.camera_from_keyframe, measured if step.basis == "odometry" else None, spin_change)
            step = replace(step, drift_rad=drift)
        self._spin_rad_s = step.spin_rad_s
        if elapsed_ns:
            self._last_step, self._last_step_ns = moved, elapsed_ns
        self._pose, self._time_ns, self._camera_from_keyframe = pose, time_ns, step.camera_from_keyframe
        self._by_odometry = measured if step.basis == "odometry" and measured is not None else step.camera_from_keyframe
        return step

    def _coast(self, measured: np.ndarray | None, predicted: np.ndarray) -> Step:
        prior = loose_prior(predicted, self._depth_m) if measured is None else odometry_prior(measured)
        basis = "nothing" if measured is None else "odometry"
        return Step(
            self.camera,
            prior.after_from_before,
            basis,
            np.linalg.inv(prior.information()),
            jitter_rad=2 * self._jitter_rad,
        )

    def _by_images(self, matches: Matches, start: np.ndarray) -> Step | None:
        return self._step(matches, matches.alone(start, self._depth_m), "images")

    def _match(self, grey: np.ndarray, start: np.ndarray) -> Matches:
        return Matches.of(self._grey, grey, self.corners, self.camera, start)

    def _step(self, matches: Matches, solved: TwoViews | None, basis: str) -> Step | None:
        if solved is None:
            return None
        jitter_rad = self._jitter_rad if basis == "odometry" else 0.0
        pose = solved.after_from_before
        spin = to_rotation_vector(pose @ invert(self._camera_from_keyframe)) / self._elapsed_s
        error_rad = ray_error_rad(pose, jitter_rad, spin - self._keyframe_spin_rad_s)
        found = matches.triangulated(solved, error_rad)
        misfit, share = _length_misfit(found.log_ratios)
        if basis == "odometry" and share * abs(misfit) > _LEAST_CORRECTION:
            pose = rigid(pose[:3, :3], pose[:3, 3] * math.exp(share * misfit))
            found = matches.triangulated(replace(solved, after_from_before=pose), error_rad)
        return Step(
            self.camera, pose, basis, solved.covariance, found.corners, found.surprises, jitter_rad, spin, abs(misfit)
        )

    def _track_alone(self, grey: np.ndarray, predicted: np.ndarray, guess: Guess) -> Step | None:
        step = self._by_images(self._match(grey, predicted), predicted)
        if _agreeing(step) < 0.4 * len(self.corners) and (start := guess()) is not None:
            return max(step, self._by_images(self._match(grey, start), start), key=_agreeing)
        return step

    def _track(
        self, grey: np.ndarray, measured: np.ndarray, mount_is_known: bool, predicted: np.ndarray
    ) -> Step | None:
        """By the odometry, unless the images alone explain the corners clearly better."""
        matches = self._match(grey, measured)
        prior = odometry_prior(measured, mount_is_known, max(self._jitter_rad, LEAST_JITTER_RAD))
        step = self._step(matches, matches.with_odometry(prior), "odometry")
        slips, is_sudden = step is not None and step.length_misfit > _SLIP, self._differ(measured, predicted)
        if not slips and _agreeing(step) >= _CONVINCING * len(self.corners if is_sudden else matches.corners):
            return step
        second = self._by_images(self._match(grey, predicted) if is_sudden else matches, predicted)
        if second is None or not self._differ(measured, second.camera_from_keyframe):
            return step or (second and replace(second, basis="odometry", jitter_rad=self._jitter_rad))
        if _agreeing(second) > 1.3 * _agreeing(step) + 5:
            return replace(second, fault=Fault.ODOMETRY_CONTRADICTED)
        return (
            replace(second, fault=Fault.ODOMETRY_SLIPS) if slips and _agreeing(second) > 0.7 * _agreeing(step) else step
        )

    def _differ(self, measured: np.ndarray, other: np.ndarray) -> bool:
        """By more than noise. A fast turn blurs and shears the picture, which passes for a little travel."""
        turn = max(angle_rad(measured), angle_rad(other))
        travel = max(distance_m(measured), distance_m(other)) / self._depth_m
        is_shifted = distance_m(measured - other) / self._depth_m > 0.002 + 0.4 * turn + 0.3 * travel
        return is_shifted or angle_rad(measured @ invert(other)) > _VISIBLE_RAD + 0.4 * turn + 0.5 * travel


def _length_misfit(log_ratios: np.ndarray) -> tuple[float, float]:
    """The log of what the landmarks say of a step's length over the odometry's, and the share of it that they win.

    The odometry's error has heavy tails (Cauchy). So it wins small disputes, which keeps its metre, and loses a slip.
    """
    if len(log_ratios) < FEWEST_CORNERS:
        return 0.0, 0.0
    misfit = median(log_ratios)
    return misfit, misfit**2 / (misfit**2 + (_LENGTH_ERROR + median(np.abs(log_ratios - misfit))) ** 2)


def _agreeing(step: Step | None) -> int:
    return len(step.corners) if step else 0
