"""Scores of the tracks of moving things, against true ones."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.datasets.tracks import TrueTrack
from fov_extrapolation_ros.evaluation.measures import Scores, Tally
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.perception.percept import Percept

_MOVING_M_S, _FARTHEST_M, _REMEMBERED_S = 0.5, 30.0, 2.0
_GATE_M, _GATE_SHARE = 1.0, 0.15  # a match lies within the sum of these metres and this share of its distance


class TrackScorer:
    """For one clip. A thing counts while it moves within 30 m, in view or up to 2 s after it has left."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._seen_ns: dict[int, int] = {}

    def add(self, sample: Sample, percept: Percept) -> list[TrueTrack]:
        """Returns the things that count and have a track."""
        if sample.tracks is None or sample.odom_from_camera is None:
            return []
        seen, camera_from_odom = percept.observation, invert(sample.odom_from_camera)
        found = [track.moved(sample.odom_from_camera @ invert(seen.world_from_camera), 0) for track in percept.tracks]
        centres = np.array([truth.centre_m for truth in sample.tracks.values()]).reshape(-1, 3)
        local = centres @ camera_from_odom[:3, :3].T + camera_from_odom[:3, 3]
        distances_m = np.linalg.norm(local, axis=1)
        positions = np.array([track.position for track in found]).reshape(-1, 3)
        gaps_m = np.linalg.norm(centres[:, None, :2] - positions[:, :2], axis=2)
        is_near = gaps_m < (_GATE_M + _GATE_SHARE * distances_m)[:, None]
        pairs = zip(*linear_sum_assignment(np.where(is_near, gaps_m, 1e6)), strict=True)
        matches = {row: column for row, column in pairs if is_near[row, column]}

        tracked = []
        for column, track in enumerate(found):
            if np.linalg.norm(track.velocity) > _MOVING_M_S:
                self._tally.add({"precision": column in matches.values()})
        for row, (identity, truth) in enumerate(sample.tracks.items()):
            x, _, z = local[row]
            is_in_view = z > 0 and 0 <= seen.camera.cx + seen.camera.fx * x / z < seen.camera.width
            if is_in_view:
                self._seen_ns[identity] = sample.stamp_ns
            is_recent = sample.stamp_ns - self._seen_ns.get(identity, -np.inf) <= _REMEMBERED_S * 1e9
            if is_recent and distances_m[row] < _FARTHEST_M and np.linalg.norm(truth.velocity_m_s[:2]) > _MOVING_M_S:
                scores: Scores = {"recall": row in matches}
                if row in matches:
                    tracked.append(truth)
                    miss = found[matches[row]].velocity[:2] - truth.velocity_m_s[:2]
                    scores |= {"error_m": gaps_m[row, matches[row]], "error_m_s": float(np.linalg.norm(miss))}
                place = "in_view" if is_in_view else "out_of_view"
                self._tally.add({f"{place}_{name}": value for name, value in scores.items()})
        return tracked
