"""A user's own depth model: an ONNX file that gives relative inverse depth, as Depth Anything's exports do."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from fov_extrapolation_ros.backends.devices import to_array, to_planes, uploaded
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.dinov2 import PATCH
from fov_extrapolation_ros.networks.mobilenet import imagenet_input
from fov_extrapolation_ros.networks.scene import SceneMaps

_SHORTER_PX, _LONGEST_PX = 364, 1022  # where the file leaves the size open
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_CONVENTION = "it must take one (1, 3, H, W) RGB picture, and give (1, H, W) relative inverse depth"
_FITS, _INLIER = 4, 0.1  # relative error


class DepthModel:
    def __init__(self, path: Path, device: torch.device) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options, self._path = onnxruntime.SessionOptions(), path
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers)
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InputError(f"`depth_model` {path} does not load ({error}): give an ONNX file") from error
        self._input, *others = self._session.get_inputs()
        if others or len(self._input.shape) != 4 or self._input.type not in _TYPES:
            raise InputError(f"`depth_model` {path} takes {self._input.type} {self._input.shape}: {_CONVENTION}")

    def inverse_depth(self, bgr: np.ndarray) -> np.ndarray:
        """(h, w), of any scale and shift."""
        zoom = min(_SHORTER_PX / min(bgr.shape[:2]), _LONGEST_PX / max(bgr.shape[:2]))
        shape = tuple(
            fixed if isinstance(fixed, int) and fixed > 0 else PATCH * max(1, round(zoom * side / PATCH))
            for fixed, side in zip(self._input.shape[2:], bgr.shape, strict=False)
        )
        rgb = imagenet_input(to_planes(bgr, torch.device("cpu"), shape)[None]).numpy()
        try:
            found = self._session.run(None, {self._input.name: rgb.astype(_TYPES[self._input.type])})[0].squeeze()
        except Exception as error:
            raise InputError(f"`depth_model` {self._path} failed ({error}): {_CONVENTION}") from error
        if found.ndim != 2 or not np.isfinite(found).all():
            raise InputError(f"`depth_model` {self._path} gave no finite map, but {found.shape}: {_CONVENTION}")
        return np.asarray(found, np.float32)

    def reshaped(self, maps: SceneMaps, bgr: np.ndarray) -> SceneMaps:
        """The model's shape, at the scale and the shift that best fit the scene network's depth."""
        parallax = np.exp(to_array(maps.log_parallax[0, 0]))
        relative = cv2.resize(self.inverse_depth(bgr), parallax.shape[::-1], interpolation=cv2.INTER_AREA)
        is_solid = to_array(maps.logits[0, :, ::4, ::4].max(0).indices) != Label.SKY
        gain, shift = _line(relative[::4, ::4][is_solid], parallax[::4, ::4][is_solid])
        if gain <= 0:  # nothing but a blank wall, or a model that gives depth and not its inverse
            if gain * np.ptp(relative) < -0.5 * np.median(parallax):
                raise InputError(f"`depth_model` {self._path} gives less for what is nearer: {_CONVENTION}")
            return maps
        fitted = np.log(np.maximum(gain * relative + shift, 0.5 * parallax.min()), dtype=np.float32)
        return maps._replace(log_parallax=uploaded(fitted, maps.error.device)[None, None])


def _line(values: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The gain and the shift with the least relative error, by reweighted least squares."""
    if len(values) < 2 or not np.ptp(values):
        return 0.0, 0.0
    scale = wanted + 0.3 * np.median(wanted)  # far things are known too roughly to count by their own size
    rows, weights = np.c_[values, np.ones_like(values)].astype(float) / scale[:, None], np.ones_like(wanted)
    for _ in range(_FITS):
        line = np.linalg.lstsq(rows * weights[:, None], wanted / scale * weights, rcond=None)[0]
        weights = 1 / np.sqrt(_INLIER + np.abs(rows @ line - wanted / scale))
    return float(line[0]), float(line[1])
