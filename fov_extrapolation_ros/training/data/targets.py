"""Reading what is known of a sample: its own truth, and the supervision that was worked out into the cache."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.datasets.label_sets import borders_between, read_label_sets, without_sets
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.labels import UNKNOWN_LABEL
from fov_extrapolation_ros.training.data import cache

WINDOW = (192, 320)  # rows and columns of a training crop
_FARTHEST_M, _SURE = 500.0, 0.3


@dataclass(frozen=True)
class Targets:
    """Maps have the canonical size. A picture's predictions are those of the first teacher that has any."""

    folder: Path
    teachers: tuple[str, ...] = ()

    def path(self, kind: str, sample: Sample, suffix: str = "png") -> Path:
        return self.folder / kind / f"{sample.key}.{suffix}"

    def _taught(self, kind: str, sample: Sample, suffix: str = "png") -> Path | None:
        return next(filter(Path.is_file, (self.path(f"{kind}-{each}", sample, suffix) for each in self.teachers)), None)

    def is_taught(self, sample: Sample) -> bool:
        return self._taught("labels", sample) is not None

    def knows(self, sample: Sample) -> bool:
        """With a teacher, only what it has taught is worth a step."""
        if not self.teachers:
            return bool(sample.labels or sample.depth or sample.partner)
        return bool(sample.depth or (sample.labels and sample.from_car) or self.is_taught(sample))

    def judged(self, sample: Sample) -> Sample:
        """Where nobody knows whether a picture shows a street from a car, a teacher that is sure decides."""
        if sample.from_car is None and not sample.labels and (path := self._taught("unfamiliar", sample, "npy")):
            unfamiliar = float(np.load(path))
            return replace(sample, from_car=None if _SURE < unfamiliar < 1 - _SURE else unfamiliar < 0.5)
        return sample

    def image(self, sample: Sample, path: Path | None = None) -> np.ndarray:
        return cache.fitted(read_image(path or sample.image), cache.canonical(sample.camera))

    def measured_parallax(self, sample: Sample) -> np.ndarray:
        """From true depth or stereo matching; 0 where unknown."""
        camera = cache.canonical(sample.camera)
        if sample.depth:
            depth_m = cache.fitted(sample.depth_m(), camera, cv2.INTER_NEAREST_EXACT)
            return np.where(depth_m > 0, camera.fx / depth_m.clip(1e-3, _FARTHEST_M), 0).astype(np.float32)
        if sample.partner:
            return cache.read_parallax(self.path("matched", sample))
        return np.zeros(camera.shape, np.float32)

    def taught_parallax(self, sample: Sample) -> np.ndarray:
        if path := self._taught("parallax", sample):
            return cache.read_parallax(path)
        if sample.depth:
            return self.measured_parallax(sample)
        return np.zeros(cache.canonical(sample.camera).shape, np.float32)

    def label_sets(self, sample: Sample) -> np.ndarray:
        """The teacher's labels, which keep to people's wherever there are any; without a teacher, people's."""
        camera = cache.canonical(sample.camera)
        if path := self._taught("labels", sample):
            return read_image(path, cv2.IMREAD_GRAYSCALE)
        if sample.labels:
            return cache.fitted(read_label_sets(sample.labels), camera, cv2.INTER_NEAREST_EXACT)
        return np.full(camera.shape, UNKNOWN_LABEL, np.uint8)

    def borders(self, sample: Sample) -> np.ndarray:
        if sample.instances:
            return borders_between(read_image(sample.instances, cv2.IMREAD_GRAYSCALE))
        if path := self._taught("borders", sample):
            return read_image(path, cv2.IMREAD_GRAYSCALE)
        return np.full(cache.canonical(sample.camera).shape, UNKNOWN_LABEL, np.uint8)

    def labels(self, sample: Sample) -> np.ndarray:
        return without_sets(self.label_sets(sample))
