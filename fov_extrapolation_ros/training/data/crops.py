"""Random windows on samples: the geometric half of augmentation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import from_rotation_vector
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.targets import Targets

# Neighbouring frames repeat each other, and rendered ones teach little about real streets.
_VIDEO_WEIGHT, _RENDERED_WEIGHT = 0.35, 0.1
TRUTH_MAPS = ("measured", "taught", "labels")
Window = dict[str, np.ndarray]  # one crop of a sample's image and truth


@dataclass(frozen=True)
class Crop:
    camera: Camera
    affine: np.ndarray  # (2, 3), from the sample's canonical pixels
    yaw_rad: float = 0.0  # by which the camera then turns to the right

    @classmethod
    def draw(
        cls,
        sample: Sample,
        shape: tuple[int, int],
        random: np.random.Generator,
        varied: bool,
        column: float | None = None,
    ) -> "Crop":
        """Without variation it is the full height, as at run time. It includes `column`, a share of the width."""
        whole = cache.canonical(sample.camera)
        down = across = shape[0] / whole.height
        if varied and random.random() < 0.7:
            down *= np.exp(random.uniform(-0.2, 0.7 if sample.from_car is False else 0.4))
            across = down * np.exp(random.uniform(-0.06, 0.06))
        # A narrow picture is enlarged to fill the window, as at run time there is no padding.
        fill = max(1, shape[1] / (across * whole.width))
        across, down = fill * across, fill * down
        left = random.uniform(-0.1, 1.1) if varied else random.random()
        left = left if column is None else column + random.uniform(-0.2, 0.2)
        return cls.placed(whole, shape, across, down, float(np.clip(left, 0, 1)), random.random())

    @classmethod
    def placed(
        cls, whole: Camera, shape: tuple[int, int], across: float, down: float, left: float, top: float
    ) -> "Crop":
        """Zoomed by `across` and `down`; `left` and `top` are shares of the room that this leaves."""
        x = left * (shape[1] - across * whole.width) + (across - 1) / 2
        y = top * (shape[0] - down * whole.height) + (down - 1) / 2
        lens = across * whole.fx, down * whole.fy, across * whole.cx + x, down * whole.cy + y
        camera = Camera(shape[1], shape[0], *lens)
        return cls(camera, np.array([[across, 0, x], [0, down, y]]))

    def mirrored(self) -> "Crop":
        last = self.camera.width - 1
        affine = np.array([[-1, 0, last], [0, 1, 0]]) @ np.r_[self.affine, [[0, 0, 1]]]
        return Crop(replace(self.camera, cx=last - self.camera.cx), affine)

    def doubled(self) -> "Crop":
        """The same window with twice the pixels, from a picture of twice the canonical size."""
        linear, shift = self.affine[:, :2], self.affine[:, 2]
        return Crop(self.camera.with_rows(2 * self.camera.height), np.c_[linear, 2 * shift + (1 - linear.sum(1)) / 2])

    @property
    def unturned_from_turned(self) -> np.ndarray:
        return from_rotation_vector([0, self.yaw_rad, 0], [0, 0, 0])

    def _warp(self, values: np.ndarray, **options: Any) -> np.ndarray:
        size, matrix = (self.camera.width, self.camera.height), self.camera.matrix
        if not self.yaw_rad:
            return np.asarray(cv2.warpAffine(values, self.affine, size, **options))
        turn = matrix @ self.unturned_from_turned[:3, :3].T @ np.linalg.inv(matrix)
        return np.asarray(cv2.warpPerspective(values, turn @ np.r_[self.affine, [[0, 0, 1]]], size, **options))

    def image(self, bgr: np.ndarray) -> np.ndarray:
        """Linear interpolation would make it softer than any camera's picture."""
        return self._warp(bgr, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

    def parallax(self, parallax: np.ndarray) -> np.ndarray:
        across = (np.arange(self.camera.width) - self.camera.cx) / self.camera.fx
        scale = abs(self.affine[0, 0]) * (np.cos(self.yaw_rad) - across * np.sin(self.yaw_rad))
        return np.asarray(self._warp(parallax, flags=cv2.INTER_NEAREST) * scale.astype(np.float32))

    def labels(self, labels: np.ndarray) -> np.ndarray:
        return self._warp(labels, flags=cv2.INTER_NEAREST, borderValue=(UNKNOWN_LABEL,))

    def supervised(self, sample: Sample, targets: Targets) -> Window:
        return {"image": self.image(targets.image(sample))} | self.truth(sample, targets)

    def truth(self, sample: Sample, targets: Targets) -> Window:
        return {
            "measured": self.parallax(targets.measured_parallax(sample)),
            "taught": self.parallax(targets.taught_parallax(sample)),
            "labels": self.labels(targets.labels(sample)),
        }


class Sampler:
    """Draws samples, each with its clip and place in it."""

    def __init__(self, clips: list[Clip], admit: Callable[[Sample], bool] = lambda _: True) -> None:
        self._clips = clips
        places = [
            (c, n) for c, clip in enumerate(clips) for n, s in enumerate(clip.samples) if s.is_wanted and admit(s)
        ]
        self._places = np.array(places, int).reshape(-1, 2)
        weights = [_RENDERED_WEIGHT if clip.is_rendered else _VIDEO_WEIGHT if clip.is_video else 1 for clip in clips]
        # Frames that lie apart do not repeat each other.
        sparseness = [len(clip.samples) for clip in clips] / np.bincount(self._places[:, 0], None, len(clips)).clip(1)
        self._ends = np.cumsum(np.minimum(weights * sparseness, 1)[self._places[:, 0]])

    def __len__(self) -> int:
        return len(self._places)

    def spread(self, most: int) -> list[tuple[Clip, int]]:
        """Evenly over all of them."""
        return [(self._clips[clip], int(place)) for clip, place in self._places[:: 1 + len(self) // most]]

    def draw(self, random: np.random.Generator) -> tuple[Clip, int]:
        clip, place = self._places[np.searchsorted(self._ends, random.random() * self._ends[-1])]
        return self._clips[clip], int(place)
