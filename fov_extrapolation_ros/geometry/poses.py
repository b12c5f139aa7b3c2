"""Rigid transforms as 4×4 float64 arrays. `a_from_b` maps points of frame b into frame a."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

_IDENTITY = np.eye(4)


def rigid(rotation: ArrayLike, translation: ArrayLike = 0.0) -> np.ndarray:
    matrix = _IDENTITY.copy()
    matrix[:3, :3], matrix[:3, 3] = np.asarray(rotation).reshape(3, 3), translation
    return matrix


# REP 103: a body looks along x with z up; a camera looks along z with y down.
BODY_FROM_OPTICAL = rigid([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def from_rotation_vector(rotation_vector: ArrayLike, translation: ArrayLike = 0.0) -> np.ndarray:
    return rigid(cv2.Rodrigues(np.array(rotation_vector, float))[0], translation)


def to_rotation_vector(pose: np.ndarray) -> np.ndarray:
    rotation, angle = pose[:3, :3], angle_rad(pose)
    if angle > 1:  # OpenCV is right up to a half turn, but rounds tiny turns to 0
        return cv2.Rodrigues(rotation)[0].ravel()
    return np.array(_sine_and_cosine(pose)[0]) * (angle / math.sin(angle) if angle else 0)


def invert(a_from_b: np.ndarray) -> np.ndarray:
    b_from_a = _IDENTITY.copy()
    b_from_a[:3, :3], b_from_a[:3, 3] = a_from_b[:3, :3].T, -a_from_b[:3, 3] @ a_from_b[:3, :3]
    return b_from_a


def flattened(pose: np.ndarray) -> np.ndarray:
    """Only the turn about z and the shift along x and y."""
    return from_rotation_vector([0, 0, math.atan2(pose[1, 0], pose[0, 0])], [pose[0, 3], pose[1, 3], 0])


def distance_m(pose: np.ndarray) -> float:
    return math.hypot(*pose[:3, 3].tolist())


def _sine_and_cosine(pose: np.ndarray) -> tuple[tuple[float, ...], float]:
    """Of the turn; the sine comes times the axis. On so few numbers, Python's floats are faster than NumPy."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = pose[:3, :3].tolist()
    return ((zy - yz) / 2, (xz - zx) / 2, (yx - xy) / 2), (xx + yy + zz - 1) / 2


def angle_rad(pose: np.ndarray) -> float:
    sine, cosine = _sine_and_cosine(pose)
    return math.atan2(math.hypot(*sine), cosine)


def interpolate(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    """Linear in position and spherical in rotation, as tf2 does. Outside 0 to 1 it extrapolates."""
    turn = from_rotation_vector(share * to_rotation_vector(invert(start) @ end))
    return rigid(start[:3, :3] @ turn[:3, :3], start[:3, 3] + share * (end[:3, 3] - start[:3, 3]))


def cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector.tolist()
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def to_twist(pose: np.ndarray) -> np.ndarray:
    """The steady turn and shift, in the moving frame, that lead to the pose. It is meant for turns under a radian."""
    across, shift = cross_matrix(turn := to_rotation_vector(pose)), pose[:3, 3]
    return np.concatenate([turn, shift - across @ (shift / 2 - across @ shift / 12)])


def from_twist(twist: np.ndarray) -> np.ndarray:
    across, shift = cross_matrix(twist[:3]), twist[3:]
    return from_rotation_vector(twist[:3], shift + across @ (shift / 2 + across @ shift / 6))


def adjoint(a_from_b: np.ndarray) -> np.ndarray:
    """(6, 6), which carries a twist from frame b into frame a."""
    matrix = np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = a_from_b[:3, :3]
    matrix[3:, :3] = cross_matrix(a_from_b[:3, 3]) @ a_from_b[:3, :3]
    return matrix
