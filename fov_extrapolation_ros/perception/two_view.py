"""Camera motion from tracked corners: a two-view bundle adjustment with priors on motion and depth.

The priors make one solver serve driving, standing still and turning on the spot, with or without odometry.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numba import float64

from fov_extrapolation_ros.backends.kernels.compiling import filled, given, kernel
from fov_extrapolation_ros.geometry.poses import invert, rigid, to_rotation_vector

_TRACKING_NOISE_PX = 0.25
_INLIER_PX = 0.8
# Cauchy scales, wide at first so that a poor start does not reject the true matches.
_OUTLIER_SCALES_PX = (10.0, 3.0, 1.2, 0.6, 0.4, 0.4)


@dataclass(frozen=True)
class MotionPrior:
    after_from_before: np.ndarray
    rotation_error_rad: float
    along_error_m: float
    across_error_m: float

    def information(self) -> np.ndarray:
        """(6, 6), for rotation then translation."""
        step = self.after_from_before[:3, 3]
        along = np.outer(step, step) / max(step @ step, 1e-12)
        matrix = np.eye(6) / self.rotation_error_rad**2
        matrix[3:, 3:] = along / self.along_error_m**2 + (np.eye(3) - along) / self.across_error_m**2
        return matrix


@dataclass(frozen=True)
class TwoViews:
    after_from_before: np.ndarray
    covariance: np.ndarray  # (6, 6), of its rotation then its translation
    inliers: np.ndarray
    cost: float  # robust, by which solutions from different starts compare


def adjust(
    rays: np.ndarray,
    seen_rays: np.ndarray,
    inverse_depth: np.ndarray,
    inverse_depth_error: np.ndarray,
    weights: np.ndarray,
    prior: MotionPrior,
    focal_px: float,
) -> TwoViews:
    """`rays` and `seen_rays` are the (N, 3) directions of the corners in the first and the second view."""
    pose, information, count = prior.after_from_before, prior.information(), len(rays)
    depths = np.stack(
        [inverse_depth, inverse_depth, (_TRACKING_NOISE_PX / inverse_depth_error) ** 2, weights], dtype=float
    )
    system, misfit, back = np.empty((6, 7)), np.empty(count), np.empty((count, 6))
    for outlier_px in _OUTLIER_SCALES_PX:
        _linearise(rays, seen_rays, pose, focal_px, outlier_px, depths, system, misfit, back)
        away = np.concatenate(
            [
                to_rotation_vector(pose[:3, :3] @ prior.after_from_before[:3, :3].T),
                (pose - prior.after_from_before)[:3, 3],
            ]
        )
        hessian = information + system[:, :6]
        step = -cv2.solve(hessian, information @ away[:, None] + system[:, 6:])[1].ravel()
        depths[0] = np.maximum(depths[0] - back @ step, 0)
        pose = rigid(cv2.Rodrigues(step[:3])[0] @ pose[:3, :3], pose[:3, 3] + step[3:])
    cost = float(weights @ np.log1p(misfit / _INLIER_PX**2))
    return TwoViews(pose, np.linalg.inv(hessian), misfit < _INLIER_PX**2, cost)


@kernel(*[given(2, float64)] * 3, float64, float64, *[filled(2, float64)] * 2, filled(1, float64), filled(2, float64))
def _linearise(
    rays: np.ndarray, seen_rays: np.ndarray, pose: np.ndarray, focal_px: float, outlier_px: float, depths: np.ndarray,
    system: np.ndarray, misfit: np.ndarray, back: np.ndarray,
) -> None:  # fmt: skip
    """One round's normal equations, with the depths eliminated (the Schur complement).

    `depths` are the solved inverse depths, which move to their best values, their priors, those priors' stiffness, and
    the corners' weights. `system` gets the Hessian beside the gradient, and `back` what each depth loses per step.
    """
    system[:] = 0
    for n in range(len(rays)):
        solved, drift, stiffness = depths[0, n], depths[0, n] - depths[1, n], depths[2, n]
        a = pose[0, 0] * rays[n, 0] + pose[0, 1] * rays[n, 1] + pose[0, 2]
        b = pose[1, 0] * rays[n, 0] + pose[1, 1] * rays[n, 1] + pose[1, 2]
        c = pose[2, 0] * rays[n, 0] + pose[2, 1] * rays[n, 1] + pose[2, 2]
        z = max(c + solved * pose[2, 3], 0.05)
        x, y, zoom = (a + solved * pose[0, 3]) / z, (b + solved * pose[1, 3]) / z, focal_px / z
        off_x, off_y = focal_px * (x - seen_rays[n, 0]), focal_px * (y - seen_rays[n, 1])
        x_by_pose = -b * x, c + a * x, -b, solved, 0.0, -solved * x
        y_by_pose = -c - b * y, a * y, a, 0.0, solved, -solved * y
        x_by_depth, y_by_depth = zoom * (pose[0, 3] - x * pose[2, 3]), zoom * (pose[1, 3] - y * pose[2, 3])

        # Judge each corner by what is left once its depth has given way, so that a poor depth makes no outlier.
        firmness = x_by_depth**2 + y_by_depth**2 + stiffness
        pull = x_by_depth * off_x + y_by_depth * off_y + stiffness * drift
        give = max(-pull / firmness, -solved)  # nothing lies beyond infinity
        misfit[n] = (
            (off_x + x_by_depth * give) ** 2 + (off_y + y_by_depth * give) ** 2 + stiffness * (drift + give) ** 2
        )
        depths[0, n] += give

        weight = depths[3, n] / (1 + misfit[n] / outlier_px**2) / _TRACKING_NOISE_PX**2
        for i in range(6):
            back[n, i] = zoom * (x_by_pose[i] * x_by_depth + y_by_pose[i] * y_by_depth) / firmness
        for i in range(6):
            system[i, 6] += weight * (zoom * (x_by_pose[i] * off_x + y_by_pose[i] * off_y) - back[n, i] * pull)
            for j in range(6):
                direct = zoom**2 * (x_by_pose[i] * x_by_pose[j] + y_by_pose[i] * y_by_pose[j])
                system[i, j] += weight * (direct - back[n, i] * back[n, j] * firmness)


def triangulate(rays: np.ndarray, seen_rays: np.ndarray, after_from_before: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each corner's inverse depth in the second view, and the radians that it would shift for one unit more."""
    before_from_after = invert(after_from_before)
    turned, shift = seen_rays @ before_from_after[:3, :3].T, before_from_after[:3, 3]
    slope, gap = shift[:2] - rays[:, :2] * shift[2], rays[:, :2] * turned[:, 2:] - turned[:, :2]
    steepness = np.maximum(np.linalg.norm(slope, axis=1), 1e-9)
    return (slope * gap).sum(1) / steepness**2, steepness
