"""Corners followed from one image to the next."""

from typing import Any

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera

_MAX_CORNERS = 250
_ROUND_TRIP_PX = 0.6
_ENOUGH = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02
_EXPOSURE_STEP = 0.1
# OpenCV takes eight columns at a time. The larger window is less exact under zoom and shear.
_WINDOW, _BLURRED_WINDOW = (8, 11), (16, 15)


def find_corners(grey: np.ndarray, allowed: np.ndarray, held: np.ndarray) -> np.ndarray:
    """(N, 2) pixel positions, apart from the corners that are `held`. `allowed` is bool, at half of `grey`'s size.

    They are sought at that size, since a corner need not be placed exactly to be followed exactly.
    """
    spacing, taken = max(2, round(np.sqrt(allowed.size / _MAX_CORNERS) * 0.6)), np.zeros(allowed.shape, np.uint8)
    taken[tuple((held[:, ::-1] / 2).astype(int).T)] = 1
    free = allowed.view(np.uint8) > cv2.dilate(taken, np.ones((2 * spacing - 1,) * 2, np.uint8))
    half = cv2.resize(grey, allowed.shape[::-1], interpolation=cv2.INTER_AREA)
    corners = cv2.goodFeaturesToTrack(half, max(10, _MAX_CORNERS - len(held)), 0.002, spacing, mask=free.view(np.uint8))
    return np.empty((0, 2), np.float32) if corners is None else 2 * corners.reshape(-1, 2) + 0.5


def to_rays(pixels: np.ndarray, camera: Camera) -> np.ndarray:
    """(N, 2) pixels to (N, 3) directions with z = 1."""
    rays = np.ones((len(pixels), 3))
    rays[:, 0], rays[:, 1] = (pixels[:, 0] - camera.cx) / camera.fx, (pixels[:, 1] - camera.cy) / camera.fy
    return rays


def predict(corners: np.ndarray, inverse_depth: np.ndarray, camera: Camera, motion: np.ndarray) -> np.ndarray:
    points = (to_rays(corners, camera) @ motion[:3, :3].T + inverse_depth[:, None] * motion[:3, 3]) @ camera.matrix.T
    return np.asarray(points[:, :2] / np.maximum(points[:, 2:], 0.1), np.float32)


def follow(
    before: np.ndarray, after: np.ndarray, corners: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The corners' positions in `after`, and which of them lead back to where they started."""
    if not len(corners):
        return corners, np.zeros(0, bool)

    # Lucas-Kanade assumes constant brightness, so a step of the exposure would look like a cut.
    gain = (cv2.mean(before[::4])[0] + 1) / (cv2.mean(after[::4])[0] + 1)
    if abs(np.log(gain)) > _EXPOSURE_STEP:
        after = cv2.convertScaleAbs(after, alpha=gain)

    def attempt(window: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        ahead, went = _search(before, after, corners, guesses, window, 3)
        back, returned = _search(after, before, ahead, corners + 1, window, 0)
        within = ((ahead >= 0) & (ahead <= np.array(after.shape[::-1]) - 1)).all(1)
        return ahead, went & returned & within & (np.linalg.norm(back - corners, axis=1) < _ROUND_TRIP_PX)

    sharp = attempt(_WINDOW)
    if sharp[1].mean() >= 0.5:
        return sharp
    blurred = attempt(_BLURRED_WINDOW)
    return blurred if blurred[1].sum() > 1.4 * sharp[1].sum() else sharp


def _search(
    start: np.ndarray, end: np.ndarray, points: np.ndarray, near: np.ndarray, window: tuple[int, int], levels: int
) -> Any:
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        start, end, points, near.copy(), None, None, window, levels, _ENOUGH, cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return found, status.ravel() > 0
