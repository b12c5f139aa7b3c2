"""A detected thing's velocity over the ground, from the optical flow of a few of its corners."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.perception.detection import Detection
from fov_extrapolation_ros.perception.medians import median

_ZOOM = 2  # of the working grid
_POINTS, _LEAST_POINTS = 20, 5
_FASTEST_M_S, _TEMPLATE_PX, _OUTLIER_GREY = 18.0, 16, 25
_WINDOW_PX, _LEVELS = 9, 2
_OUTLIER_PX, _LEAST_ERROR_PX = 1.0, 0.35
_INDEPENDENT_POINTS = 5  # they share the errors of the pose and of the thing's shape
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_THREE, _TINY = np.ones((3, 3), np.uint8), 1e-6 * np.eye(2)


@dataclass(frozen=True)
class Look:
    """A frame in which things were looked for."""

    bgr: np.ndarray
    grid: Camera
    world_from_camera: np.ndarray
    time_ns: int

    @cached_property
    def camera(self) -> Camera:
        return self.grid.resized(_ZOOM * self.grid.width, _ZOOM * self.grid.height)

    @cached_property
    def grey(self) -> np.ndarray:
        smoothing = cv2.INTER_AREA if len(self.bgr) > 2 * self.camera.height else cv2.INTER_LINEAR
        return cv2.resize(cv2.cvtColor(self.bgr, cv2.COLOR_BGR2GRAY), self.camera.shape[::-1], interpolation=smoothing)

    @cached_property
    def world_from_pixel(self) -> np.ndarray:
        """(3, 3), to the ray of unit depth through a pixel of the working grid."""
        return np.asarray(self.world_from_camera[:3, :3] @ np.linalg.inv(self.grid.matrix))


@dataclass(frozen=True)
class Flow:
    velocity: np.ndarray  # (2,) in the world, if the detection's depth is right
    covariance: np.ndarray  # (2, 2), without the error of that depth
    camera_velocity: np.ndarray  # (2,)
    shift_px: float  # to the right on the working grid, since the last look


def flow_of(detection: Detection, before: Look, now: Look) -> Flow | None:
    """None if its corners do not move as one."""
    seconds, (rows, columns) = (now.time_ns - before.time_ns) / 1e9, detection.patch.window
    own = now.grey[_ZOOM * rows.start : _ZOOM * rows.stop, _ZOOM * columns.start : _ZOOM * columns.stop]
    origin, depth_m = np.array([columns.start, rows.start], np.float32) * _ZOOM, math.exp(-detection.log_inverse_depth)
    to_before = now.camera.matrix @ before.world_from_camera[:3, :3].T
    travel, mapping = now.world_from_camera[:3, 3] - before.world_from_camera[:3, 3], to_before @ now.world_from_pixel

    def if_still(pixels: np.ndarray, depths_m: np.ndarray | float) -> np.ndarray:
        return np.asarray(
            (((pixels + 0.5) / _ZOOM - 0.5) @ mapping[:, :2].T + mapping[:, 2]) * depths_m + to_before @ travel
        )

    half = np.array(own.shape[::-1]) / 2
    middle = if_still(origin + half, depth_m)
    if seconds <= 0 or middle[2] < depth_m / 2:
        return None
    reach_px = min(now.camera.fx * _FASTEST_M_S * seconds / depth_m, now.camera.width / 4)
    core = cv2.erode(detection.patch.mask.view(np.uint8), _THREE, borderValue=(0,))
    shift_px, fits = _searched(before.grey, own, core, middle[:2] / middle[2] - half, reach_px)
    corners = _corners(own, core & fits)
    if len(corners) < _LEAST_POINTS:
        return None

    # Where each corner was is linear in the velocity, up to the division by its depth.
    pixels, (across, down) = corners + origin, (corners.T / _ZOOM).astype(int)
    still = if_still(pixels, depth_m * np.exp(-detection.relief[down, across, None]))
    guesses = (still[:, :2] / still[:, 2:] + (shift_px, 0)).astype(np.float32)
    found, is_found = _tracked(before.grey, now.grey, pixels, guesses)
    if is_found.sum() < _LEAST_POINTS:
        return None
    found, still, by_velocity = found[is_found], still[is_found], seconds * to_before[:, :2]
    slopes = (by_velocity[:2] - found[..., None] * by_velocity[2]) / still[:, 2:, None]
    fit = _fitted(
        slopes, still[:, :2] / still[:, 2:] - found, _OUTLIER_PX + 0.01 * len(own) + 0.08 * abs(shift_px), len(pixels)
    )
    return fit and Flow(*fit, travel[:2] / seconds, median(pixels[is_found, 0] - found[:, 0]) / _ZOOM)


def _corners(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(N, 2), spread over the mask, which is smaller than the picture."""
    step = 1 + int(math.sqrt(grey.size / 4000))
    grey = grey[::step, ::step]
    mask = cv2.resize(mask, grey.shape[::-1], interpolation=cv2.INTER_NEAREST)
    spacing = max(math.sqrt(cv2.countNonZero(mask) / _POINTS) / 2, 2)
    corners = cv2.goodFeaturesToTrack(grey, _POINTS, 0.003, spacing, mask=mask)
    return np.zeros((0, 2)) if corners is None else step * corners[:, 0]


def _searched(
    before: np.ndarray, own: np.ndarray, mask: np.ndarray, origin: np.ndarray, reach_px: float
) -> tuple[float, np.ndarray]:
    """How far to the right of `origin` the thing's picture best fits, and which of the mask's pixels then do.

    A deep pyramid would follow the background.
    """
    step = max(1, round(math.sqrt(own.size) / _TEMPLATE_PX))
    (height, width), reach = (max(1, side // step) for side in own.shape), math.ceil(reach_px / step)
    middle = (origin + (np.array([width, height]) * step - 1) / 2).tolist()
    strip = cv2.getRectSubPix(before, (step * (width + 2 * reach), step * height), middle)
    template, strip = (
        cv2.resize(each, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA)
        for each in (own[: step * height, : step * width], strip)
    )
    weights = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST)[:, None]
    places = np.lib.stride_tricks.sliding_window_view(strip.astype(np.int16), width, 1)
    gaps = np.minimum(np.abs(places - template[:, None]), _OUTLIER_GREY)
    # What a still world explains as well counts for little: a road, or a stripe along a car.
    best = int((gaps * (weights * (gaps[:, reach, None] + 4))).sum((0, 2)).argmin())
    fits = cv2.resize((gaps[:, best] < _OUTLIER_GREY).view(np.uint8), mask.shape[::-1], interpolation=cv2.INTER_NEAREST)
    return step * (best - reach), fits


def _tracked(before: np.ndarray, now: np.ndarray, pixels: np.ndarray, guesses: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where the pixels were, and which were found."""
    both, reach, size = np.vstack([pixels, guesses]), _WINDOW_PX << _LEVELS, np.array(now.shape[::-1])
    corner, end = (each.clip(0, size).astype(int) for each in (both.min(0) - reach, both.max(0) + reach))
    window, origin = np.s_[corner[1] : end[1], corner[0] : end[0]], corner.astype(np.float32)
    found, status, errors = cv2.calcOpticalFlowPyrLK(
        now[window], before[window], pixels - origin, guesses - origin, winSize=(_WINDOW_PX,) * 2, maxLevel=_LEVELS,
        criteria=_STOP, flags=cv2.OPTFLOW_USE_INITIAL_FLOW, minEigThreshold=1e-5,
    )  # fmt: skip
    found = found + origin
    return found, ((found > 1) & (found < size - 2)).all(1) & (status[:, 0] > 0) & (errors[:, 0] < 25)


def _fitted(slopes: np.ndarray, gaps: np.ndarray, limit_px: float, sought: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The velocity that most corners agree on, and its covariance. The (N, 2, 2) slopes times it are their gaps."""
    normals, rights = slopes.transpose(0, 2, 1) @ slopes, (gaps[:, None] @ slopes)[:, 0]
    # Each pair of corners proposes one.
    pairs = np.arange(len(gaps)) - len(gaps) // 2
    proposals = np.linalg.solve(normals + normals[pairs] + _TINY, (rights + rights[pairs])[..., None])
    misses = np.square(slopes @ proposals[..., 0].T - gaps[..., None]).sum(1)
    agrees = misses[:, np.minimum(misses, limit_px**2).sum(0).argmin()] < limit_px**2
    if (count := agrees.sum()) < max(_LEAST_POINTS, 0.35 * sought):
        return None
    inverse = np.linalg.inv(normals[agrees].sum(0) + _TINY)
    velocity = inverse @ rights[agrees].sum(0)
    variance = np.square(slopes[agrees] @ velocity - gaps[agrees]).mean() + _LEAST_ERROR_PX**2
    return velocity, inverse * variance * max(count / _INDEPENDENT_POINTS, 1)
