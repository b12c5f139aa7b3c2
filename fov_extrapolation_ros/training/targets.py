"""Supervision that is worked out before training: stereo matching, a teacher's predictions, and motion."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.devices import to_array, to_planes
from fov_extrapolation_ros.geometry.poses import invert
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.models.weights import Network, identity
from fov_extrapolation_ros.recordings.images import read_image
from fov_extrapolation_ros.stages.motion import FREE_DEPTH_ERROR, estimate_motion, loose_prior, odometry_prior, to_grey
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training import cache
from fov_extrapolation_ros.training.layouts import read_labels
from fov_extrapolation_ros.training.matching import match
from fov_extrapolation_ros.training.shots import Clip, Shot

WINDOW = (192, 320)  # rows and columns of a training crop
_NEAREST_M = 2.7
_SURE_LABEL = 0.5
_TAUGHT_DEPTH_ERROR = 0.15


@dataclass(frozen=True)
class Targets:
    """Reads and makes the cache's files. `teacher` tells one teacher's predictions from another's."""

    folder: Path
    teacher: str = ""

    @classmethod
    def of(cls, folder: Path, teacher: Network | None) -> "Targets":
        return cls(folder, identity(teacher) if teacher else "")

    def _path(self, kind: str, shot: Shot, suffix: str = "png") -> Path:
        return self.folder / (kind if kind == "matched" else f"{kind}-{self.teacher}") / f"{shot.key}.{suffix}"

    def image(self, shot: Shot, path: Path | None = None) -> np.ndarray:
        return cache.fitted(read_image(path or shot.image), cache.canonical(shot.camera))

    def measured_parallax(self, shot: Shot) -> np.ndarray:
        if shot.parallax or shot.partner:
            return cache.read_parallax(shot.parallax or self._path("matched", shot))
        return np.zeros(cache.canonical(shot.camera).shape, np.float32)

    def taught_parallax(self, shot: Shot) -> np.ndarray:
        if shot.parallax or self.teacher:
            return cache.read_parallax(shot.parallax or self._path("parallax", shot))
        return np.zeros(cache.canonical(shot.camera).shape, np.float32)

    def labels(self, shot: Shot) -> np.ndarray:
        """People's labels where there are any, else the teacher's."""
        camera = cache.canonical(shot.camera)
        if shot.labels:
            return cache.fitted(read_labels(shot.labels), camera, cv2.INTER_NEAREST_EXACT)
        if self.teacher:
            return read_image(self._path("labels", shot), cv2.IMREAD_GRAYSCALE)
        return np.full(camera.shape, UNKNOWN_LABEL, np.uint8)

    def motion(self, before: Shot) -> np.ndarray:
        """The next frame's camera from this one's; NaN where the images did not tell."""
        return np.asarray(np.load(self._path("motion", before, "npy")))

    def match(self, clips: list[Clip], workers: int) -> None:
        shots = [s for s in _shots(clips) if s.partner and not s.parallax and not self._path("matched", s).is_file()]
        list(cache.in_parallel(self._match, shots, workers, "matching stereo pairs"))

    def _match(self, shot: Shot) -> None:
        assert shot.partner
        camera = cache.canonical(shot.camera)
        pair = [read_image(path) for path in (shot.image, shot.partner)]
        if pair[0].shape[1] > 2.1 * camera.width:
            pair = [cache.fitted(each, camera.with_rows(2 * camera.height)) for each in pair]
        step = 1 if shot.baseline_m > 0 else -1
        zoom = pair[0].shape[1] / camera.width
        reach_px = zoom * camera.fx * abs(shot.baseline_m) / _NEAREST_M
        parallax = match(pair[0][:, ::step], pair[1][:, ::step], reach_px)[:, ::step]
        parallax = cache.fitted(parallax / zoom / abs(shot.baseline_m), camera, cv2.INTER_NEAREST_EXACT)
        cache.write_parallax(self._path("matched", shot), parallax)

    @torch.inference_mode()
    def teach(self, clips: list[Clip], teacher: Network, device: torch.device, workers: int) -> None:
        shots = [s for s in _shots(clips) if not s.parallax and not self._path("labels", s).is_file()]
        teacher.to(device).eval()
        with ThreadPoolExecutor(1) as writer:
            writing = None
            for shot, bgr in zip(shots, cache.in_parallel(self.image, shots, workers, "teaching"), strict=True):
                predicted = (_predict_in_windows if teacher.name == "teacher" else _predict)(
                    teacher, to_planes(bgr, device)
                )
                sureness, labels = predicted[1:].max(0)
                maps = (
                    to_array(predicted[0].exp()),
                    to_array(labels.where(sureness > _SURE_LABEL, UNKNOWN_LABEL).byte()),
                )
                if writing:
                    writing.result()
                writing = writer.submit(self._write_taught, shot, *maps)
            if writing:
                writing.result()

    def _write_taught(self, shot: Shot, parallax: np.ndarray, labels: np.ndarray) -> None:
        cache.write_parallax(self._path("parallax", shot), parallax)
        cache.write_image(self._path("labels", shot), labels)

    def track(self, clips: list[Clip], workers: int) -> None:
        steps = [pair for clip in clips if clip.is_video for pair in pairwise(clip.shots)]
        steps = [pair for pair in steps if not self._path("motion", pair[0], "npy").is_file()]
        list(cache.in_parallel(self._track, steps, workers, "tracking"))

    def _track(self, pair: tuple[Shot, Shot]) -> None:
        (before, after), camera = pair, cache.canonical(pair[0].camera)
        inverse_depth = np.maximum(self.taught_parallax(before), 0.1) / camera.fx
        error = _TAUGHT_DEPTH_ERROR
        if before.odom_from_camera is not None and after.odom_from_camera is not None:
            # The teacher's metres may be wrong for this camera; the odometry's are not.
            prior, error = odometry_prior(invert(after.odom_from_camera) @ before.odom_from_camera), FREE_DEPTH_ERROR
        else:
            prior = loose_prior(np.eye(4), 1 / float(np.median(inverse_depth)))
        greys = [to_grey(self.image(shot)) for shot in pair]
        motion = estimate_motion(greys[0], greys[1], camera, inverse_depth, np.full(camera.shape, error), prior)
        with new_file(self._path("motion", before, "npy"), replace=True) as staged:
            np.save(staged, motion.after_from_before if motion.tracked else np.full((4, 4), np.nan))


def _shots(clips: list[Clip]) -> Iterator[Shot]:
    return (shot for clip in clips for shot in clip.shots)


def _predict(network: Network, image: Tensor) -> Tensor:
    """Log parallax and 19 probabilities."""
    rows, columns = (-(-side // 32) * 32 for side in image.shape[1:])
    log_parallax, _, logits = network(resize(image, (rows, columns))[None])
    return resize(
        torch.cat([log_parallax + np.log(image.shape[2] / columns), logits.softmax(1)], 1)[0], image.shape[1:]
    )


def _predict_in_windows(teacher: Network, image: Tensor) -> Tensor:
    """The same, averaged over windows and their mirror images: a transformer knows only the size it was fitted at."""
    _, height, width = image.shape
    span = min(width, round(WINDOW[1] * height / WINDOW[0]))
    starts = np.linspace(0, width - span, 1 + int(np.ceil(2 * (width - span) / span))).astype(int)
    windows = resize(torch.stack([image[..., start : start + span] for start in starts]), WINDOW)
    with torch.autocast("cuda", torch.bfloat16, image.is_cuda):
        log_parallax, _, logits = teacher(torch.cat([windows, windows.flip(3)]))
    plain, mirrored = torch.cat([log_parallax + np.log(span / WINDOW[1]), logits.float().softmax(1)], 1).chunk(2)
    weight = torch.hann_window(span, device=image.device) + 0.05
    total, weights = image.new_zeros(len(plain[0]), height, width), image.new_zeros(width)
    for start, values in zip(starts, resize((plain + mirrored.flip(3)) / 2, (height, span)), strict=True):
        total[..., start : start + span] += values * weight
        weights[start : start + span] += weight
    return total / weights
