"""The normal equations of corners that several keyframes see, with their depths eliminated (the Schur complement)."""

import math

import numpy as np
from numba import float64

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, inlined, kernel

_NOISE_PX = 0.3  # of a corner from one keyframe to the next; it adds up along a track


def corner_equations(
    tracks: np.ndarray, world_from_cameras: np.ndarray, zoom: float, focal_px: float, outlier_sigmas: float
) -> np.ndarray:
    """The Hessian beside the gradient, for each camera's turn and shift in its own frame, and then the log of `zoom`.

    `tracks` are (corners, cameras, 3): x and y over the stated focal length, and a guess at inverse depth; NaN where
    unseen. `zoom` is the true over the stated focal length.
    """
    count = 6 * len(world_from_cameras) + 1
    system, relative = np.zeros((count, count + 1)), np.linalg.inv(world_from_cameras)[:, None] @ world_from_cameras
    _linearise(tracks, relative, zoom, focal_px / _NOISE_PX, outlier_sigmas, system)
    return system


@inlined
def _projected(pose: np.ndarray, x: float, y: float, inverse_depth: float) -> tuple[float, float, float]:
    z = max(pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] + inverse_depth * pose[2, 3], 0.05)
    across = pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] + inverse_depth * pose[0, 3]
    return across / z, (pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] + inverse_depth * pose[1, 3]) / z, z


@kernel(given(3, float64), given(4, float64), float64, float64, float64, filled(2, float64))
def _linearise(
    tracks: np.ndarray, relative: np.ndarray, zoom: float, precision: float, outlier_sigmas: float, system: np.ndarray
) -> None:
    size, row, at, with_depth = len(system), np.empty(14), np.empty(14, np.int64), np.empty(len(system) + 1)
    at[12], at[13] = size - 1, size
    for track in tracks:
        host = 0
        while math.isnan(track[host, 0]):
            host += 1
        end = host + 1
        while end < len(track) and not math.isnan(track[end, 0]):
            end += 1
        x, y, guess = track[host, 0] / zoom, track[host, 1] / zoom, track[host, 2]
        inverse_depth = guess
        with_depth[:] = 0
        # Each depth is first triangulated anew, so that it need not be kept.
        for attempt in range(4):
            information = 1 / guess**2
            gradient = information * (inverse_depth - guess)
            for camera in range(host + 1, end):
                pose = relative[camera, host]
                u, v, z = _projected(pose, x, y, inverse_depth)
                scale = precision * zoom / math.sqrt(camera - host)
                misses = scale * (u - track[camera, 0] / zoom), scale * (v - track[camera, 1] / zoom)
                weight = 1 / (1 + (attempt > 0) * (misses[0] ** 2 + misses[1] ** 2) / outlier_sigmas**2)
                for axis in range(2):
                    seen = v if axis else u
                    # The residual's gradient by the point, in this camera's frame (a) and in the host's (b).
                    ax, ay, az = scale / z * (1 - axis), scale / z * axis, -scale / z * seen
                    by_depth = ax * pose[0, 3] + ay * pose[1, 3] + az * pose[2, 3]
                    information += weight * by_depth**2
                    gradient += weight * by_depth * misses[axis]
                    if attempt < 3:
                        continue
                    bx = ax * pose[0, 0] + ay * pose[1, 0] + az * pose[2, 0]
                    by = ax * pose[0, 1] + ay * pose[1, 1] + az * pose[2, 1]
                    bz = ax * pose[0, 2] + ay * pose[1, 2] + az * pose[2, 2]
                    row[0], row[1], row[2] = y * bz - by, bx - x * bz, x * by - y * bx
                    row[3], row[4], row[5] = inverse_depth * bx, inverse_depth * by, inverse_depth * bz
                    row[6], row[7], row[8] = z * (ay - az * v), z * (az * u - ax), z * (ax * v - ay * u)
                    row[9], row[10], row[11] = -inverse_depth * ax, -inverse_depth * ay, -inverse_depth * az
                    row[12], row[13] = scale * seen - bx * x - by * y, misses[axis]
                    for n in range(6):
                        at[n], at[6 + n] = 6 * host + n, 6 * camera + n
                    for i in range(13):
                        with_depth[at[i]] += weight * by_depth * row[i]
                        for j in range(14):
                            system[at[i], at[j]] += weight * row[i] * row[j]
            if attempt < 3:
                inverse_depth = max(inverse_depth - gradient / information, 0.0)
        with_depth[size] = gradient
        # A corner that would lie beyond infinity stays there, so its depth cannot give way.
        for n in range(6 * host, (6 * end + 1) * (inverse_depth > 0)):
            i = n if n < 6 * end else size - 1
            share = with_depth[i] / information
            for j in range(6 * host, size + 1):
                system[i, j] -= share * with_depth[j]
