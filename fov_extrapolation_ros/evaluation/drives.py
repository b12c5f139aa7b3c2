"""Scores of whole drives. The middle half of each frame is the input, and the rest is the truth."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import cv2
import numpy as np
from tqdm import tqdm

from fov_extrapolation_ros.backends.devices import choose_device, to_array
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import read_labels
from fov_extrapolation_ros.datasets.tracks import TrueTrack
from fov_extrapolation_ros.evaluation import lidar, measures
from fov_extrapolation_ros.evaluation.measures import Scores, Tally
from fov_extrapolation_ros.evaluation.movers import MoverScorer, covered_by
from fov_extrapolation_ros.evaluation.realism import Realism
from fov_extrapolation_ros.evaluation.singles import frame_of, true_depth
from fov_extrapolation_ros.evaluation.tracks import TrackScorer
from fov_extrapolation_ros.evaluation.views import AheadScorer, around_scores
from fov_extrapolation_ros.geometry.poses import angle_rad, distance_m, invert
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import Source, is_movable
from fov_extrapolation_ros.pipeline import Pipeline, Results
from fov_extrapolation_ros.rendering.wide import WideView
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.viz import colours
from fov_extrapolation_ros.viz.video import VideoWriter

WARM_UP_S, _EVERY = 2.95, 5
_SCORED_PIXELS = 416 * 128  # FoV-Net's size for KITTI
_KNOWN_ERROR = 0.5
_PAST, _SCORED, _STRIDE = 5, 10, 2
CLIP_FRAMES = _STRIDE * (_PAST + _SCORED)


def play(
    samples: Iterable[Sample], settings: Settings, stages: list[str], with_pose: bool = True
) -> Iterator[tuple[Sample, Frame, Results]]:
    settings = replace(settings, crop=0.5, fov_scale=2.0)
    pipeline, prepare = Pipeline(settings, stages), Preparation(settings)
    for sample in samples:
        whole = frame_of(sample if with_pose else replace(sample, pose=None), settings.max_height)
        yield sample, whole, pipeline(prepare.cropped(whole))


def _on_truth(values: np.ndarray, wide: WideView, whole: Frame) -> np.ndarray:
    """The wide frame may be a column or two wider than the true one."""
    columns = np.arange(whole.camera.width) + round(wide.camera.cx - whole.camera.cx)
    return np.ascontiguousarray(values[:, columns.clip(0, wide.camera.width - 1)])


def _small(values: np.ndarray) -> np.ndarray:
    zoom = math.sqrt(_SCORED_PIXELS / (values.shape[0] * values.shape[1]))
    rows, columns = (32 * max(1, round(zoom * side / 32)) for side in values.shape[:2])
    return cv2.resize(values, (columns, rows), interpolation=cv2.INTER_AREA)


def _sides(picture: np.ndarray) -> np.ndarray:
    width = picture.shape[1]
    return np.broadcast_to(np.abs(np.arange(width) + 0.5 - width / 2) > width / 4, picture.shape[:2])


def _true_labels(sample: Sample, whole: Frame) -> np.ndarray:
    assert sample.labels
    return cv2.resize(read_labels(sample.labels), whole.camera.shape[::-1], interpolation=cv2.INTER_NEAREST)


@dataclass
class Stream:
    """Tallies of drives played from start to end."""

    settings: Settings
    wide: Tally = field(default_factory=Tally)
    depth: Tally = field(default_factory=Tally)
    tracks: Tally = field(default_factory=Tally)
    movers: MoverScorer = field(default_factory=MoverScorer)
    ahead: Tally = field(default_factory=Tally)
    around: Tally = field(default_factory=Tally)
    planner: Tally = field(default_factory=Tally)
    curves: dict[str, list[np.ndarray]] = field(default_factory=dict)
    errors: dict[str, list[np.ndarray]] = field(default_factory=dict)  # expected and actual, for colour and depth
    label_counts: list[np.ndarray] = field(default_factory=list)

    def add(self, clip: Clip, video: VideoWriter | None) -> None:
        is_split, before = not all(sample.is_wanted for sample in clip.samples), None
        tracks, ahead = TrackScorer(self.tracks), AheadScorer(self.ahead)
        played = play(tqdm(clip.samples, "stream", disable=None), self.settings, ["aggregator", "planner"])
        for index, (sample, whole, results) in enumerate(played):
            wide = results.aggregator
            assert wide and results.planner and results.depth_pose
            self._score_movers(tracks.add(sample, results.depth_pose.percept), sample, wide, whole)
            ahead.compare(sample.stamp_ns, _small(whole.bgr))
            if sample.labels:
                truth = _true_labels(sample, whole)
                labels, source = (_on_truth(to_array(each), wide, whole) for each in (wide.labels, wide.source))
                parts = source == Source.OBSERVED, source != Source.OBSERVED
                self.label_counts.append(np.stack([measures.confusion(labels[part], truth[part]) for part in parts]))
            is_warm = sample.stamp_ns - clip.samples[0].stamp_ns >= WARM_UP_S * 1e9
            if before and (sample.is_wanted if is_split else is_warm and index % _EVERY == 0):
                self._score_picture([before, (wide, whole)])
                predicted, held = (_small(_on_truth(each.bgr, wide, whole)) for each in (wide.ahead, wide))
                ahead.expect(wide.ahead.view.time_ns, predicted, held)
                if sample.lidar or sample.depth:
                    self._score_depth(wide, whole, *true_depth(sample, whole.camera))
                if sample.lidar:
                    scan = lidar.read_scan(sample.lidar[0])
                    self.around.add(around_scores(wide.around, scan, sample.lidar[1]))
                    self.planner.add(lidar.blind_zone_scores(results.planner, scan, sample.lidar[1]))
            if video:
                uncertainty = colours.uncertainty(_on_truth(to_array(wide.uncertainty), wide, whole))
                video.write(np.vstack([_on_truth(wide.bgr, wide, whole), whole.bgr, uncertainty]), whole.stamp_ns)
            before = wide, whole

    def _score_movers(self, tracked: list[TrueTrack], sample: Sample, wide: WideView, whole: Frame) -> None:
        if sample.odom_from_camera is None or not tracked:
            return
        movers = covered_by(tracked, whole.camera, sample.odom_from_camera) & _sides(whole.bgr)
        if movers.any():
            movers &= is_movable(_true_labels(sample, whole)) if sample.labels else True
            with_them, without = (_on_truth(each, wide, whole) for each in (wide.bgr, wide.still_bgr()))
            self.movers.add(with_them, without, whole.bgr, movers)

    def _score_picture(self, last_two: list[tuple[WideView, Frame]]) -> None:
        made = [_small(_on_truth(wide.bgr, wide, whole)) for wide, whole in last_two]
        truth, (wide, whole) = [_small(whole.bgr) for _, whole in last_two], last_two[1]
        sides = _sides(made[1])
        scores = {
            "side_psnr": measures.psnr(made[1][sides], truth[1][sides]),
            "flicker": measures.flicker(made, truth, sides),
        }
        self.wide.add(measures.likeness(made[1], truth[1], choose_device(self.settings.device)) | scores)
        error = (made[1] / 255 - truth[1] / 255)[sides]
        squared, expected = (error**2).mean(1), _small(_on_truth(to_array(wide.uncertainty), wide, whole))[sides]
        edges = cv2.blur(np.abs(cv2.Laplacian(made[1], cv2.CV_32F)).mean(2), (3, 3))[sides]
        for name, rank in (("oracle", squared), ("uncertainty", expected), ("edge", edges), ("random", 0 * edges)):
            self.curves.setdefault(name, []).append(measures.sparsification(rank, squared))
        self.errors.setdefault("colour", []).append(np.stack([expected, np.abs(error).mean(1)])[:, ::7])

    def _score_depth(
        self, wide: WideView, whole: Frame, rows: np.ndarray, columns: np.ndarray, truth_m: np.ndarray
    ) -> None:
        depth, expected, source = (
            _on_truth(to_array(each), wide, whole)[rows, columns]
            for each in (wide.depth_m, wide.depth_uncertainty, wide.source)
        )
        parts = {
            "centre": source == Source.OBSERVED,
            "remembered": source == Source.REMEMBERED,
            "sides": source != Source.OBSERVED,
        }
        scores = {name: measures.depth_error(depth[part], truth_m[part]) for name, part in parts.items()}
        if (centre := parts["centre"]).any():
            scale = np.median(truth_m[centre]) / np.median(depth[centre])
            scores["centre_median_scaled"] = measures.depth_error(depth[centre] * scale, truth_m[centre])
            known = centre & (expected < _KNOWN_ERROR)
            scores["centre_known_share"] = known.sum() / centre.sum()
            scores["centre_known"] = measures.depth_error(depth[known], truth_m[known])
        self.depth.add(scores)
        pairs = np.stack([expected, np.abs(np.minimum(depth, 80) / truth_m - 1)])
        for name in ("centre", "sides"):
            self.errors.setdefault(f"depth_{name}", []).append(pairs[:, parts[name]])

    def calibrations(self) -> dict[str, tuple[np.ndarray, float]]:
        return {name: measures.calibration(*np.hstack(pairs)) for name, pairs in self.errors.items()}

    def results(self) -> dict[str, Scores]:
        areas = {f"area_{name}": float(np.mean(curves)) for name, curves in self.curves.items()}
        if areas:
            areas["gap_closed"] = (areas["area_random"] - areas["area_uncertainty"]) / (
                areas["area_random"] - areas["area_oracle"]
            )
        gaps = {f"miscalibration_{name}": gap for name, (_, gap) in self.calibrations().items()}
        results = {
            "wide view": self.wide.means(),
            "uncertainty": areas | gaps,
            "depth": self.depth.means(),
            "view ahead": self.ahead.means(),
            "view all round": self.around.means(),
            "tracks": self.tracks.means(),
            "tracked things on the sides": self.movers.scores(),
            "planner": self.planner.means(),
        }
        for name, counts in zip(
            ("centre", "sides"), np.sum(self.label_counts, 0) if self.label_counts else (), strict=False
        ):
            results[f"labels, {name}"] = measures.label_scores(counts)
        return results


def score_clips(clips: list[Clip], settings: Settings, realism: dict[str, Realism]) -> Scores:
    """FoV-Net's protocol: every second frame, a cold start, five frames of past, then ten scored."""
    tally, span = Tally(), CLIP_FRAMES
    pieces = [
        clip.samples[start : start + span : _STRIDE]
        for clip in clips
        for start in range(0, len(clip.samples) - span + 1, span)
    ]
    pieces = [piece for piece in pieces if any(sample.is_wanted for sample in piece)]
    for piece in tqdm(pieces, "clips", disable=None):
        made, truth = [], []
        for _, whole, results in list(play(piece, settings, ["aggregator"]))[_PAST:]:
            assert results.aggregator
            made.append(_small(_on_truth(results.aggregator.bgr, results.aggregator, whole)))
            truth.append(_small(whole.bgr))
            tally.add(measures.likeness(made[-1], truth[-1], choose_device(settings.device)))
        for each in realism.values():
            each.add(made, truth)
    scores = tally.means() | {"clips": len(pieces)}
    for name, each in realism.items():
        scores |= {name: each.distance(), f"{name}_samples": each.samples}
    return scores


def score_pose(clips: list[Clip], settings: Settings) -> Scores:
    """Medians over the steps in which the camera travels, with the odometry withheld."""
    tally = Tally()
    for clip in clips:
        played = play(tqdm(clip.samples, "pose", disable=None), settings, ["depth_pose"], with_pose=False)
        for (before, _, _), (after, _, results) in pairwise(played):
            if before.odom_from_camera is not None and after.odom_from_camera is not None and results.depth_pose:
                truth, found = (
                    invert(after.odom_from_camera) @ before.odom_from_camera,
                    results.depth_pose.percept.from_previous,
                )
                if (step_m := distance_m(truth)) > (0.1 if before.from_car else 0.01):
                    degrees = math.degrees(angle_rad(invert(truth) @ found))
                    metres = float(np.linalg.norm(truth[:3, 3] - found[:3, 3]))
                    tally.add(
                        {"metres_per_metre": metres / step_m, "degrees": degrees, "degrees_per_metre": degrees / step_m}
                    )
    return tally.medians()
