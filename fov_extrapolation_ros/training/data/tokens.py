"""DINOv2's view of each picture, worked out once: it costs a CPU half a second, and a decoder needs it many times."""

from pathlib import Path

import numpy as np
import torch

from fov_extrapolation_ros.backends.devices import has_bfloat16, to_array, to_planes
from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.weights import identity
from fov_extrapolation_ros.training.data import cache


class TokenStore:
    def __init__(self, folder: Path, network: LargeSceneNetwork) -> None:
        self._dino, self._folder = network.dino, folder / f"tokens-{identity(network.dino)}"

    def _file(self, sample: Sample) -> Path:
        return self._folder / f"{sample.key}.npy"

    def __contains__(self, sample: Sample) -> bool:
        return self._file(sample).is_file()

    def read(self, sample: Sample) -> np.ndarray:
        """(rows, columns, channels) float16, mapped from the disk."""
        return np.asarray(np.load(self._file(sample), mmap_mode="r"))

    def make(self, samples: list[Sample], device: torch.device, workers: int) -> None:
        self._dino.to(device)
        missing = [sample for sample in samples if sample not in self]
        list(cache.in_parallel(self._make, missing, workers * (device.type == "cpu"), "DINOv2"))

    @torch.inference_mode()
    def _make(self, sample: Sample) -> None:
        device = next(self._dino.parameters()).device
        image = to_planes(read_image(sample.image), device, LargeSceneNetwork.input_shape(sample.camera))
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            cache.write_array(self._file(sample), to_array(self._dino(image[None])[0].half()))
