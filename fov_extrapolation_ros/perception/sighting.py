"""A detection, placed in the world."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from fov_extrapolation_ros.labels import Label, is_vehicle
from fov_extrapolation_ros.memory.tracks import Sprite
from fov_extrapolation_ros.perception.detection import Detection
from fov_extrapolation_ros.perception.object_flow import Flow, Look
from fov_extrapolation_ros.perception.patches import Patch

_WORST_ERROR = 0.2  # even a guess must hold the range, or the flow's small errors add up
TWO_WHEELERS = Label.RIDER, Label.BICYCLE, Label.MOTORCYCLE


@dataclass(frozen=True)
class Sighting:
    detection: Detection
    look: Look
    flow: Flow | None
    patch: Patch
    centre: np.ndarray  # (3,), on the ground
    range_m: float
    covariance: np.ndarray  # (2, 2)
    width_m: float
    height_m: float
    is_whole: bool
    hidden_side: np.ndarray  # the way in which it goes on past the picture's edge; 0 if neither or both

    @classmethod
    def of(cls, detection: Detection, look: Look, flow: Flow | None) -> "Sighting":
        depth_m, grid, patch = math.exp(-detection.log_inverse_depth), look.grid, detection.patch
        if flow and detection.has_wake:
            patch = _without_wake(patch, round(flow.shift_px), grid.width)
        (rows, columns), camera = patch.window, look.world_from_camera[:3, 3]
        corners = [(x - 0.5, y - 0.5, 1) for x in (columns.start, columns.stop) for y in (rows.start, rows.stop)]
        xs, ys, zs = (depth_m * look.world_from_pixel @ np.array(corners).T).tolist()
        range_m = max(math.hypot(sum(xs), sum(ys)) / 4, 1e-3)
        x, y = sum(xs) / 4 / range_m, sum(ys) / 4 / range_m
        sideways = [x * b - y * a for a, b in zip(xs, ys, strict=True)]
        width_m, is_cut = max(sideways) - min(sideways), (columns.start <= 1, columns.stop >= grid.width - 1)
        outward = math.copysign(1, sideways[2] - sideways[0]) * (is_cut[1] - is_cut[0])
        # The camera sees the near face, and the middle lies behind that.
        behind_m = 0.6 if detection.label in TWO_WHEELERS else min(width_m / 2, 0.3)
        if is_vehicle(detection.label):
            behind_m = min(width_m, max(0.9, 3.0 - 0.6 * width_m), 1.8)
        along = (min(detection.error, _WORST_ERROR) * range_m + 0.1 * behind_m) ** 2
        across = (0.12 * width_m + depth_m / grid.fx) ** 2
        skew = (along - across) * x * y
        covariance = np.array([[along * x * x + across * y * y, skew], [skew, along * y * y + across * x * x]])
        centre = camera + np.array([(range_m + behind_m) * x, (range_m + behind_m) * y, min(zs)])
        size_m, hidden_side = (width_m, max(zs) - min(zs)), np.array([-y * outward, x * outward])
        return cls(
            detection, look, flow, patch, centre, range_m + behind_m, covariance, *size_m, not any(is_cut), hidden_side
        )

    def sprite(self, position: np.ndarray) -> Sprite:
        (rows, columns), look = self.patch.window, self.look
        zoom = len(look.bgr) / look.grid.height
        top, left = round(rows.start * zoom), round(columns.start * zoom)
        cut = look.bgr[top : max(round(rows.stop * zoom), top + 1), left : max(round(columns.stop * zoom), left + 1)]
        mask = cv2.resize(255 * self.patch.mask.view(np.uint8), cut.shape[1::-1]) > 127
        grid_from_cut = np.array([[1, 0, left + 0.5 - zoom / 2], [0, 1, top + 0.5 - zoom / 2], [0, 0, zoom]]) / zoom
        # The track knows its range better than one sighting does, and the picture must stand where the track does.
        camera = look.world_from_camera[:3, 3]
        depth_m = math.exp(-self.detection.log_inverse_depth) * math.dist(position[:2], camera[:2]) / self.range_m
        plane = depth_m * look.world_from_pixel @ grid_from_cut
        plane[:, 2] += camera
        return Sprite(cut.copy(), mask, plane, position)


def _without_wake(patch: Patch, shift_px: int, width: int) -> Patch:
    """What has changed covers both where a thing is and where it was."""
    columns, step, count = patch.window[1], -1 if shift_px < 0 else 1, abs(shift_px)
    mask, comes_in = patch.mask[:, ::step].copy(), columns.start <= 1 if step > 0 else columns.stop >= width - 1
    if not 0 < 2 * count < mask.shape[1]:
        return patch
    mask[:, count:] &= patch.mask[:, ::step][:, :-count]
    mask[:, :count] &= mask[:, :1] & comes_in
    mask = np.ascontiguousarray(mask[:, ::step])
    return patch if 3 * mask.sum() < patch.mask.sum() else patch.part(mask)
