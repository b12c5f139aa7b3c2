"""The ground: the lowest broad level surface, held in the world between sightings."""

import math

import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import Ground, rays_of
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.settings import Settings

_STEP = 3  # pixels between samples
_LEAST_SHARE = 0.02  # of the picture
_FARTHEST_HEIGHTS = 12
_STEEPEST = 0.35
_TILT_RAD, _UNKNOWN_TILT_RAD = math.radians(2), math.radians(15)
_SAME_HEIGHT = 0.15  # in its logarithm


def told_height(frame: Frame, settings: Settings) -> tuple[float, float]:
    """The camera's height and its relative error; 0 m if nothing tells it.

    The mount's error is the larger, since a robot's base may lie above the ground.
    """
    if settings.camera_height:
        return settings.camera_height, 0.06
    return (float(frame.mount[2, 3]) if frame.mount is not None and frame.mount[2, 3] > 0.05 else 0.0), 0.2


def follow_ground(
    frame: Frame, grid: Camera, inverse_depth: np.ndarray, trusted: np.ndarray, before: Ground | None,
    settings: Settings, is_metric: bool,
) -> Ground | None:  # fmt: skip
    """The ground in view, else where it was last seen, else where the mount says that it is."""
    pose, pitch, was_seen = frame.pose, math.radians(settings.camera_pitch), before is not None and before.is_seen
    upright = pose.odom_from_camera if pose and pose.mount_is_known else frame.mount
    down = before.down if before else np.array([0, math.cos(pitch), math.sin(pitch)])
    down = down if upright is None else -upright[2, :3]
    least_m = told_height(frame, settings)[0] * is_metric
    # A hand-held or flying camera is its own base, and its odometry commonly has the floor at 0.
    if is_metric and not least_m and not was_seen and pose and 0.3 < pose.odom_from_camera[2, 3] < 3:
        least_m = float(pose.odom_from_camera[2, 3])
    if found := find_ground(grid, inverse_depth, trusted, down, upright is not None, least_m, before):
        return found
    return before if was_seen or not least_m else Ground(down, least_m, is_seen=False)


def find_ground(
    grid: Camera, inverse_depth: np.ndarray, trusted: np.ndarray, down: np.ndarray, knows_gravity: bool = False,
    least_height_m: float = 0.0, before: Ground | None = None,
) -> Ground | None:  # fmt: skip
    """None if no ground is in view. A table is level too, so nothing nearer than `least_height_m` below counts."""
    rays, values, trusted = (each[..., 1::_STEP, 1::_STEP] for each in (rays_of(grid), inverse_depth, trusted))
    points = rays / values
    # A surface is level where its height hardly changes, along rows and along columns.
    is_level = trusted.copy()
    for axis in (1, 2):
        run = np.gradient(points, axis=axis)
        steepest = _STEEPEST + (0 if knows_gravity or before else 0.3)
        is_level &= np.tensordot(down, run, 1) ** 2 < steepest**2 * (run**2).sum(0)
    slopes = np.tensordot(down, rays, 1)
    is_level &= (slopes > 1 / _FARTHEST_HEIGHTS) & (slopes > 0.75 * least_height_m * values)
    fewest = _LEAST_SHARE * values.size
    if is_level.sum() < fewest:
        return None
    rays, values, heights = (
        rays[:, is_level].T.astype(float),
        values[is_level],
        np.log(slopes[is_level] / values[is_level]),
    )

    ordered = np.sort(heights)
    support = np.searchsorted(ordered, ordered + _SAME_HEIGHT / 2) - np.searchsorted(
        ordered, ordered - _SAME_HEIGHT / 2
    )
    is_broad = support >= max(fewest, 0.5 * support.max())
    if not is_broad.any():
        return None
    lowest = ordered[is_broad][-1]
    if before and before.is_seen and lowest < math.log(before.height_m) - 2 * _SAME_HEIGHT and knows_gravity:
        return None
    start = down / math.exp(np.median(heights[np.abs(heights - lowest) < _SAME_HEIGHT]))
    return _fit(rays, values, start, _TILT_RAD if knows_gravity or before else _UNKNOWN_TILT_RAD)


def _fit(rays: np.ndarray, values: np.ndarray, start: np.ndarray, tilt_rad: float) -> Ground:
    """On a plane, inverse depth is linear in the ray. Neighbouring samples share their errors, so all count as 30."""
    size = np.linalg.norm(start)
    stiffness = (np.eye(3) - np.outer(start, start) / size**2) / (tilt_rad * size) ** 2
    plane, relative = start, rays / values[:, None]
    for tolerance in (0.12, 0.08, 0.05, 0.04):
        weights = 30 / 0.04**2 / len(values) / (1 + ((relative @ plane - 1) / tolerance) ** 2) ** 2
        weighted = relative.T * weights
        plane = np.linalg.solve(weighted @ relative + stiffness, weighted.sum(1))
    return Ground(plane / np.linalg.norm(plane), float(1 / np.linalg.norm(plane)))
