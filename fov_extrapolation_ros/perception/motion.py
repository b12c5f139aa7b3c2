"""The camera's motion between a keyframe and a later frame, from the corners that both show."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from fov_extrapolation_ros.geometry import tracking
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, from_rotation_vector, invert, rigid
from fov_extrapolation_ros.perception.medians import median
from fov_extrapolation_ros.perception.two_view import MotionPrior, TwoViews, adjust, triangulate

FEWEST_CORNERS = 15
# Relative errors of a corner's depth. They are wide because all corners share much of them.
_FREE_DEPTH_ERROR, _RELIEF_ERROR, _OWN_RELIEF_ERROR = 10.0, 0.3, 0.6
_HELD_RAD = 1e-4
_SIDEWAYS_RAD = 0.002  # of parallax; below it, a step and its mirror image lead to the same solution
_CORNER_NOISE_PX, _NOISE_PER_TURN = 0.3, 0.015
USUAL_JITTER_RAD, LEAST_JITTER_RAD = math.radians(0.2), math.radians(0.08)  # of odometry's rotation
_LANDMARK_ERROR = 0.15
_SAY_OF_MOVABLE = 0.01
_MOST_TURN_ERROR = 0.06
_SHUTTER_S = 0.007  # by which a typical row is exposed before or after its picture's stamp


@dataclass(frozen=True)
class Corners:
    pixels: np.ndarray  # (N, 2)
    inverse_depth: np.ndarray
    error: np.ndarray  # relative
    is_landmark: np.ndarray  # whether that depth was triangulated, not guessed
    may_move: np.ndarray  # by its label
    by_network: np.ndarray  # the prior's inverse depth at the keyframe, in its own scale
    ids: np.ndarray  # which stay the same along a track

    @classmethod
    def none(cls) -> "Corners":
        return cls(
            np.zeros((0, 2), np.float32), *(np.zeros(0, kind) for kind in (float, float, bool, bool, float, int))
        )

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, chosen: np.ndarray) -> "Corners":
        return Corners(*(each[chosen] for each in vars(self).values()))


@dataclass(frozen=True)
class Triangulation:
    corners: Corners  # those that agree with the motion, in the later frame
    log_ratios: np.ndarray  # of the landmarks' measured over their known inverse depth
    surprises: np.ndarray  # the new corners' measured less their guessed inverse depth, in standard deviations


@dataclass(frozen=True)
class Matches:
    camera: Camera
    corners: Corners
    found: np.ndarray  # their pixels in the later frame

    @classmethod
    def of(
        cls, before: np.ndarray, after: np.ndarray, corners: Corners, camera: Camera, guess: np.ndarray
    ) -> "Matches":
        """The pictures are grey, and `guess` is `after_from_before`."""
        guesses = tracking.predict(corners.pixels, corners.inverse_depth, camera, guess)
        found, kept = tracking.follow(before, after, corners.pixels, guesses)
        return cls(camera, corners[kept], found[kept])

    @cached_property
    def _rays(self) -> tuple[np.ndarray, np.ndarray]:
        return tracking.to_rays(self.corners.pixels, self.camera), tracking.to_rays(self.found, self.camera)

    def with_odometry(self, prior: MotionPrior) -> TwoViews | None:
        """None if too few corners agree on any motion. Their depths are left free, to correct the network's."""
        if len(self.corners) < FEWEST_CORNERS:
            return None
        solved = self._adjusted(prior, self.corners.inverse_depth, _FREE_DEPTH_ERROR, np.ones(len(self.corners)))
        return solved if solved.inliers.sum() >= FEWEST_CORNERS else None

    def alone(self, start: np.ndarray, typical_depth_m: float) -> TwoViews | None:
        """Without odometry. None if too few corners agree on any motion.

        Through a narrow lens, a step sideways looks nearly like the opposite step with a turn, past a scene whose
        relief is reversed. Depth that was measured by the wrong one would confirm it, so the network's relief decides.
        """
        corners = self.corners
        if len(corners) < FEWEST_CORNERS:
            return None
        # Traffic that goes the same way would pass for a step sideways.
        weights = np.where(corners.may_move, _SAY_OF_MOVABLE, 1.0)
        relief = corners.by_network * median(corners.inverse_depth / corners.by_network)
        right, down, _ = start[:3, 3] * median(relief)
        mirrored = from_rotation_vector(2 * np.array([-down, right, 0]))[:3, :3] @ start[:3, :3]
        starts = [start, rigid(mirrored, start[:3, 3] * [-1, -1, 1])][: 1 + (math.hypot(right, down) > _SIDEWAYS_RAD)]
        tried = (self._adjusted(loose_prior(each, typical_depth_m), relief, _RELIEF_ERROR, weights) for each in starts)
        prior = loose_prior(min(tried, key=lambda each: each.cost).after_from_before, typical_depth_m)
        error = (2 - corners.is_landmark) * corners.error
        solved = self._adjusted(prior, corners.inverse_depth, np.hypot(error, _OWN_RELIEF_ERROR), weights)
        # With nothing to hold the motion, some of the chance matches with another scene always agree on one.
        fewest = max(FEWEST_CORNERS, min(2 * FEWEST_CORNERS, 0.7 * len(corners)))
        if solved.inliers.sum() < fewest:
            return None
        # Depths that loose favour a longer step, so its length is found once more, by their own errors.
        held = MotionPrior(solved.after_from_before, _HELD_RAD, prior.along_error_m, _HELD_RAD * typical_depth_m)
        scaled = self._adjusted(held, corners.inverse_depth, error, weights)
        return replace(solved, after_from_before=scaled.after_from_before)

    def _adjusted(
        self, prior: MotionPrior, inverse_depth: np.ndarray, error: np.ndarray | float, weights: np.ndarray
    ) -> TwoViews:
        """`error` is relative. A far corner gets that of a typical one."""
        # Blur and shear loosen the matches of a fast turn, as a coarser picture would.
        focal_px = 1 / (1 / self.camera.fx + _NOISE_PER_TURN * angle_rad(prior.after_from_before))
        error = error * np.maximum(inverse_depth, median(inverse_depth))
        return adjust(*self._rays, inverse_depth, error, weights, prior, focal_px)

    def triangulated(self, solved: TwoViews, error_rad: float) -> Triangulation:
        """`error_rad` is `ray_error_rad`'s."""
        pose, (rays, seen_rays), corners = solved.after_from_before, self._rays, self.corners
        measured, steepness = triangulate(rays, seen_rays, pose)
        known = corners.inverse_depth / np.maximum(rays @ pose[2, :3] + corners.inverse_depth * pose[2, 3], 0.1)
        noise = (_CORNER_NOISE_PX / self.camera.fx + error_rad) / steepness
        known_noise = corners.error * known
        # A guessed depth gives way at once, and so does a landmark that is contradicted.
        holds = corners.is_landmark & (np.abs(measured - known) < 3 * np.hypot(noise, known_noise))
        is_clear = measured > noise / _LANDMARK_ERROR / 2
        share = np.where(holds, known_noise**2 / (known_noise**2 + noise**2), is_clear)
        inverse_depth = (known + share * (measured - known)).clip(1e-4)
        error = np.maximum(np.hypot((1 - share) * known_noise, share * noise) / inverse_depth, 0.03)
        is_telling = solved.inliers & (np.maximum(known, measured) > noise / _LANDMARK_ERROR)
        found = replace(corners, pixels=self.found, inverse_depth=inverse_depth, error=error)
        return Triangulation(
            replace(found, is_landmark=holds | is_clear)[solved.inliers],
            np.log(measured.clip(1e-6) / known)[is_telling & corners.is_landmark],
            ((measured - known) / np.hypot(noise, known_noise))[is_telling & ~corners.is_landmark],
        )


def ray_error_rad(after_from_before: np.ndarray, jitter_rad: float, spin_change_rad_s: np.ndarray) -> float:
    """How far an error of this motion may shift all rays alike, which would pass for parallax.

    The images can hardly tell a step sideways from a turn, so there the odometry's jitter stays in full. And a
    rolling shutter shears the picture as the camera turns, which cancels only between views that turn alike.
    """
    sideways = math.hypot(*after_from_before[:2, 3]) / max(distance_m(after_from_before), 1e-9)
    by_pose = jitter_rad * (0.15 + 0.85 * sideways) + _NOISE_PER_TURN * angle_rad(after_from_before)
    return math.hypot(by_pose, *(_SHUTTER_S * spin_change_rad_s))


def drift_rad(found: np.ndarray, by_odometry: np.ndarray | None, spin_change_rad_s: np.ndarray) -> float:
    """The error of a turn that the corners' agreement does not show, as a lens or a shutter bends them all alike.

    It is no more than such faults can explain, nor than the turn departs from the odometry's.
    """
    most = math.hypot(_MOST_TURN_ERROR * angle_rad(found), *(2 * _SHUTTER_S * spin_change_rad_s))
    return most / 4 if by_odometry is None else min(most, angle_rad(found @ invert(by_odometry)))


def odometry_prior(
    after_from_before: np.ndarray, mount_is_known: bool = True, jitter_rad: float = USUAL_JITTER_RAD
) -> MotionPrior:
    step_m, turn = distance_m(after_from_before), angle_rad(after_from_before)
    slack = 1 if mount_is_known else 8
    # A camera that sits a few centimetres from where it is said to swings sideways in a turn.
    across_m = 1e-4 + slack * (0.015 * step_m + 0.01 * turn)
    return MotionPrior(after_from_before, jitter_rad / 2 + 0.004 * slack**2 * turn, 1e-4 + 1e-3 * step_m, across_m)


def loose_prior(guess: np.ndarray, typical_depth_m: float) -> MotionPrior:
    return MotionPrior(guess, math.radians(5), 0.05 * typical_depth_m, 0.05 * typical_depth_m)


def values_at(maps: np.ndarray, pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """An (H, W) map of any size with the camera's field of view, at (N, 2) of the camera's pixels."""
    columns, rows = ((pixels + 0.5) / camera.shape[::-1] * maps.shape[::-1]).astype(int).T
    return np.asarray(maps[rows, columns])


def nearest_at(inverse_depth: np.ndarray, pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """As `values_at`. A corner on an outline belongs to the nearer side."""
    return values_at(cv2.dilate(inverse_depth, np.ones((3, 3), np.uint8)), pixels, camera)


def to_grey(bgr: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
