"""How far the pose may have drifted. Matrices are (6, 6) in ROS's order: position, then rotation."""

import numpy as np

from fov_extrapolation_ros.geometry.poses import cross_matrix, distance_m

UNKNOWN = 1e6 * np.eye(6)
_OVERCONFIDENCE = 4.0  # the adjustment takes the corners' errors for independent, which they are not
_ODOMETRY_ERROR = 0.02  # of a step's length
_SWAP = np.roll(np.eye(6), 3, 0)


def of_step(camera_from_keyframe: np.ndarray, adjusted: np.ndarray, drift_rad: float) -> np.ndarray:
    """In the camera's frame, from the adjustment's covariance."""
    covariance = _OVERCONFIDENCE * _SWAP @ adjusted @ _SWAP
    covariance[:3, :3] += (_ODOMETRY_ERROR * distance_m(camera_from_keyframe)) ** 2 * np.eye(3)
    covariance[3:, 3:] += drift_rad**2 / 3 * np.eye(3)
    return np.asarray(covariance)


def propagated(
    at_keyframe: np.ndarray, step: np.ndarray, world_from_camera: np.ndarray, travel_m: np.ndarray
) -> np.ndarray:
    """In the world's frame. An error of the keyframe's heading swings the whole way travelled since."""
    lever, turn = np.eye(6), np.zeros((6, 6))
    turn[:3, :3] = turn[3:, 3:] = world_from_camera[:3, :3]
    lever[:3, 3:] = -cross_matrix(travel_m)
    return np.asarray(lever @ at_keyframe @ lever.T + turn @ step @ turn.T)


def with_scale(covariance: np.ndarray, vector: np.ndarray, scale_error: float) -> np.ndarray:
    widened = covariance.copy()
    widened[:3, :3] += scale_error**2 * vector[:, None] * vector
    return widened
