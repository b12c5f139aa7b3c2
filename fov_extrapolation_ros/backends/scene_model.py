"""The scene network that the settings choose, with a user's own depth model on top if there is one."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.depth_model import DepthModel
from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.networks.dinov2 import PATCH
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork, large_folder
from fov_extrapolation_ros.networks.scene import SceneMaps, SceneNetwork
from fov_extrapolation_ros.networks.weights import folder_of, load_network
from fov_extrapolation_ros.settings import Settings

_PHOTO_PATCHES = 1000


def uses_large(settings: Settings, device: torch.device, is_photo: bool = False) -> bool:
    """A folder of weights without a large network was trained for its small one, so `auto` keeps to that."""
    if settings.scene_network != "auto":
        return settings.scene_network == "large"
    folder = folder_of(settings.weights)
    return (is_photo or device.type == "cuda") and large_folder(folder) == folder


class SceneModel:
    def __init__(self, settings: Settings, backend: Backend, is_photo: bool = False) -> None:
        """A single photo is worth a closer look than a video's frame."""
        self._device, self._patches = backend.device, _PHOTO_PATCHES * is_photo
        self.is_large = uses_large(settings, self._device, is_photo)
        self._network: Any
        if self.is_large:
            large = load_network(LargeSceneNetwork, large_folder(folder_of(settings.weights)))
            large.to(self._device).requires_grad_(False)
            # On a CPU its time goes into matrix products, which exporting does not speed up.
            self._network = large if self._device.type == "cpu" else backend.compiled(large)
        else:
            self._network = backend.compiled(backend.load(SceneNetwork))
        self._own = DepthModel(Path(settings.depth_model).expanduser(), self._device) if settings.depth_model else None

    def seen(self, camera: Camera, zoom: float = 1.0) -> Camera:
        """The camera at the size of the network's input, in whose pixels its parallax is."""
        rows, columns = SceneNetwork.input_shape(camera, zoom)
        if self.is_large:
            rows, columns = LargeSceneNetwork.input_shape(
                camera, max(self._patches, (zoom > 1) * rows * columns // PATCH**2)
            )
        return camera.resized(columns, rows)

    @torch.inference_mode()
    def __call__(self, bgr: np.ndarray, seen: Camera) -> SceneMaps:
        """`bgr` is of any size."""
        image: Tensor = to_planes(bgr, self._device, seen.shape)[None]
        maps = SceneMaps(*self._network(image))
        return self._own.reshaped(maps, bgr) if self._own else maps
