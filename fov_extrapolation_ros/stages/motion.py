"""The camera's motion between two frames: odometry gives the scale, the images the rest."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fov_extrapolation_ros.geometry import tracking
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m
from fov_extrapolation_ros.geometry.two_view import MotionPrior, adjust

_FEWEST_CORNERS = 20
_STANDING_PX = 0.1
# Room for depth that is wrong in ways its error does not know of.
_DEPTH_DOUBT = 2.0


@dataclass(frozen=True)
class Motion:
    after_from_before: np.ndarray
    tracked: bool  # False when the images could not confirm it


def odometry_prior(after_from_before: np.ndarray) -> MotionPrior:
    step_m = distance_m(after_from_before)
    rotation_error = math.radians(0.2) + 0.05 * angle_rad(after_from_before)
    return MotionPrior(after_from_before, rotation_error, 1e-4 + 1e-3 * step_m, 1e-4 + 0.02 * step_m)


def loose_prior(guess: np.ndarray, typical_depth_m: float) -> MotionPrior:
    return MotionPrior(guess, math.radians(5), 0.05 * typical_depth_m, 0.05 * typical_depth_m)


def estimate_motion(
    before: np.ndarray,
    after: np.ndarray,
    camera: Camera,
    inverse_depth: np.ndarray,
    depth_error: np.ndarray,
    prior: MotionPrior,
) -> Motion:
    """`before` and `after` are grey images. The maps belong to `before`, on a grid of any size."""
    corners = tracking.find_corners(before)
    columns, rows = ((corners + 0.5) * np.array(inverse_depth.shape[::-1]) / before.shape[::-1]).astype(int).T
    at_corners, error = inverse_depth[rows, columns], depth_error[rows, columns]
    guesses = tracking.predict(corners, at_corners, camera, prior.after_from_before)
    found, kept = tracking.follow(before, after, corners, guesses)
    if kept.sum() < _FEWEST_CORNERS:
        return Motion(prior.after_from_before, tracked=False)
    # Integrating noise would make the memory creep during a long wait.
    if np.median(np.linalg.norm(found - corners, axis=1)[kept]) < _STANDING_PX and _may_stand(prior):
        return Motion(np.eye(4), tracked=True)
    rays = [tracking.to_rays(pixels[kept], camera) for pixels in (corners, found)]
    solved = adjust(rays[0], rays[1], at_corners[kept], (_DEPTH_DOUBT * error * at_corners)[kept], prior, camera.fx)
    if solved.inliers.sum() < _FEWEST_CORNERS:
        return Motion(prior.after_from_before, tracked=False)
    return Motion(solved.after_from_before, tracked=True)


def _may_stand(prior: MotionPrior) -> bool:
    """Still corners may be on a lorry that keeps pace, so odometry that says otherwise is believed."""
    return distance_m(prior.after_from_before) < 0.01 + 3 * prior.along_error_m


def to_grey(bgr: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
