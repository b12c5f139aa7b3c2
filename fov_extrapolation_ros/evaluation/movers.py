"""What tracking adds to the wide view's sides."""

import math
from itertools import product

import cv2
import numpy as np

from fov_extrapolation_ros.datasets.tracks import TrueTrack
from fov_extrapolation_ros.evaluation.measures import Scores
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import from_rotation_vector, invert

_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_NEAREST_M = 0.5


def covered_by(truths: list[TrueTrack], camera: Camera, odom_from_camera: np.ndarray) -> np.ndarray:
    """The pixels within the things' boxes, whose longer side is taken to lie along their velocity."""
    mask = np.zeros(camera.shape, np.uint8)
    for truth in truths:
        (x, y, _), size = truth.velocity_m_s, [*np.sort(truth.size_m[:2])[::-1], truth.size_m[2]]
        pose = invert(odom_from_camera) @ from_rotation_vector([0, 0, math.atan2(y, x)], truth.centre_m)
        corners = _CORNERS * size @ pose[:3, :3].T + pose[:3, 3]
        if corners[:, 2].min() > _NEAREST_M:
            pixels = (corners @ camera.matrix.T)[:, :2] / corners[:, 2:]
            cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(pixels).astype(np.int32)), (1,))
    return mask > 0


class MoverScorer:
    """Squared errors with and without the tracked things drawn in, pooled over all frames."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, 3))

    def add(self, tracked: np.ndarray, untracked: np.ndarray, truth: np.ndarray, movers: np.ndarray) -> None:
        """The second row of the sums also charges for what is drawn in the wrong place."""
        for sums, where in zip(self._sums, (movers, movers | (tracked != untracked).any(2)), strict=True):
            errors = (np.square(each[where] / 255 - truth[where] / 255).sum() for each in (tracked, untracked))
            sums += *errors, 3 * where.sum()

    def scores(self) -> Scores:
        if not self._sums.all():
            return {}
        (tracked, untracked), (with_drawn, without) = -10 * np.log10(self._sums[:, :2] / self._sums[:, 2:])
        gains = {"gain_db": tracked - untracked, "gain_db_with_all_drawn": with_drawn - without}
        return {"psnr": tracked, "untracked_psnr": untracked} | gains
