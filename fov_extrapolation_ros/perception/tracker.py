"""Following what moves, in and out of view: which sighting belongs to which track."""

import math
from itertools import count, zip_longest

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.memory.tracks import Track
from fov_extrapolation_ros.perception.detection import CONFIRMED, STOPPED, TENTATIVE, Detection
from fov_extrapolation_ros.perception.object_flow import Look, flow_of
from fov_extrapolation_ros.perception.sighting import Sighting
from fov_extrapolation_ros.perception.track_filter import GATE, SLOWEST_M_S, TrackFilter

_LEAST_HEIGHTS_M = 0.15, 0.6  # of anything, and of a person or a vehicle
_MOST_FLOWS = 3  # in one frame, for the largest things
_LONGEST_FLOW_S = 0.25


class Tracker:
    def __init__(self, time_ns: int, numbers: "count[int]") -> None:
        self._time_ns, self._numbers = time_ns, numbers
        self._filters: list[TrackFilter] = []
        self._look: Look | None = None

    @property
    def tracks(self) -> tuple[Track, ...]:
        return tuple(each.track() for each in self._filters if each.is_confirmed)

    def predict(self, time_ns: int) -> None:
        for each in self._filters:
            each.predict((time_ns - self._time_ns) / 1e9)
        self._time_ns = time_ns
        self._filters = [each for each in self._filters if each.is_alive(time_ns)]

    def expected(self, grid: Camera, world_from_camera: np.ndarray, log_inverse_depth: np.ndarray) -> np.ndarray:
        """The pixels at which moving things are predicted. One that is out of sight is excused from being seen."""
        mask = np.zeros(grid.shape, np.uint8)
        for each in self._filters:
            middle = each.position + np.array([0, 0, each.height_m / 2]) - world_from_camera[:3, 3]
            x, y, z = (middle @ world_from_camera[:3, :3]).tolist()
            depth_m = max(z, 1e-3)
            column, row = grid.cx + grid.fx * x / depth_m, grid.cy + grid.fy * y / depth_m
            across, down = grid.fx * each.width_m / 2 / depth_m, grid.fy * each.height_m / 2 / depth_m
            is_inside = z > 0 and across <= column < grid.width - 1 - across and 0 <= row < grid.height - 1
            if not is_inside or log_inverse_depth[round(row), round(column)] > math.log(1.4 / depth_m):
                each.in_view_ns = self._time_ns
            if z > each.width_m:
                corners = [(round(column + side * across), round(row + side * down)) for side in (-1.2, 1.2)]
                kind = (CONFIRMED if each.speed_m_s > SLOWEST_M_S else STOPPED) if each.is_confirmed else TENTATIVE
                cv2.rectangle(mask, corners[0], corners[1], (kind,), -1)
        return mask

    def update(self, detections: list[Detection], bgr: np.ndarray, grid: Camera, world_from_camera: np.ndarray) -> None:
        sightings = self._sightings(detections, Look(bgr, grid, world_from_camera, self._time_ns))
        distances = np.array([[each.distance(seen) for seen in sightings] for each in self._filters])
        distances = distances.reshape(len(self._filters), len(sightings)).clip(max=GATE)
        taken = set()
        for row, column in zip(*linear_sum_assignment(distances), strict=True):
            if distances[row, column] < GATE:
                self._filters[row].update(sightings[column])
                taken.add(column)
        # A track that was missed where another one was seen is that one's double.
        found = [each for each in self._filters if each.seen_ns == self._time_ns and each.is_confirmed]
        self._filters = [each for each in self._filters if each in found or not any(map(each.overlaps, found))]
        for column, seen in enumerate(sightings):
            is_tall = seen.height_m > _LEAST_HEIGHTS_M[seen.detection.label != UNKNOWN_LABEL]
            is_own = (seen.detection.is_moving or seen.detection.is_new_person) and not seen.detection.is_behind
            if is_own and is_tall and column not in taken and (distances[:, column] > GATE / 2).all():
                self._filters.append(TrackFilter(next(self._numbers), seen))

    def _sightings(self, detections: list[Detection], look: Look) -> list[Sighting]:
        before, self._look = self._look, look
        wanted = [each for each in detections if each.is_moving or each.is_tracked or each.is_new_person]
        placed = [each for each in wanted if each.label != UNKNOWN_LABEL or each.has_foot]
        placed.sort(key=lambda each: -each.patch.mask.size)
        flows = []
        if before and look.time_ns - before.time_ns < _LONGEST_FLOW_S * 1e9:
            flows = [flow_of(each, before, look) for each in placed[:_MOST_FLOWS]]
        return [Sighting.of(each, look, flow) for each, flow in zip_longest(placed, flows)]
