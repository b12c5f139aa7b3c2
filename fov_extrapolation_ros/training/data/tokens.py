"""DINOv2's view of each picture, worked out once: it costs a CPU a second, and a decoder needs it many times."""

from dataclasses import dataclass
from functools import cache as remembered
from functools import partial
from pathlib import Path

import numpy as np
import torch

from fov_extrapolation_ros.backends.devices import has_bfloat16, to_array, to_planes
from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.training import pretrained
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.dinov2 import PATCH, Dinov2

CHANNELS = 1536  # of all the tapped layers together


@dataclass(frozen=True)
class Backbone:
    name: str
    taps: tuple[int, ...]
    pixels_per_token: int  # at the canonical focal length
    stride: int  # of the tokens, in the picture that the teacher's decoder sees beside them

    def network(self) -> Dinov2:
        return Dinov2(CHANNELS // len(self.taps), self.taps)

    @property
    def repository(self) -> str:
        return f"facebook/dinov2-{self.name}"

    def _file(self, folder: Path, sample: Sample) -> Path:
        return folder / f"tokens-{self.name}" / f"{sample.key}.npy"

    def read(self, folder: Path, sample: Sample) -> np.ndarray:
        """(rows, columns, CHANNELS) float16, mapped from the disk."""
        return np.asarray(np.load(self._file(folder, sample), mmap_mode="r"))

    def make(self, folder: Path, samples: list[Sample], device: torch.device, workers: int) -> None:
        missing = [sample for sample in samples if not self._file(folder, sample).is_file()]
        workers *= device.type == "cpu"
        list(cache.in_parallel(partial(self._make, folder, device), missing, workers, "DINOv2"))

    @torch.inference_mode()
    def _make(self, folder: Path, device: torch.device, sample: Sample) -> None:
        rows, columns = (round(side / self.pixels_per_token) for side in cache.canonical(sample.camera).shape)
        bgr = cache.fitted(read_image(sample.image), sample.camera.resized(columns * PATCH, rows * PATCH))
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            tokens = _frozen(self, device)(to_planes(bgr, device)[None])[0]
        cache.write_array(self._file(folder, sample), to_array(tokens.half()))


BACKBONES = {each.name: each for each in (Backbone("small", (3, 6, 9, 12), 10, 8), Backbone("base", (8, 12), 11, 12))}


@remembered
def _frozen(backbone: Backbone, device: torch.device) -> Dinov2:
    pretrained.load_into(network := backbone.network(), backbone.repository)
    return network.to(device, torch.bfloat16 if has_bfloat16(device) else torch.float32).eval()
