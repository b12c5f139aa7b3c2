"""What is worked out once per picture and kept on disk, at the networks' canonical focal length."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.networks.mobilenet import canonical_rows
from fov_extrapolation_ros.staging import new_file

_PARALLAX_STEPS = 128


def canonical(camera: Camera) -> Camera:
    """An upright picture is larger, as a window must fit into its width."""
    rows = round(canonical_rows(camera) * min(max(camera.height / camera.width, 1), 2))
    return camera.resized(round(camera.width / camera.fx * rows * camera.fy / camera.height), rows)


def fitted(pixels: np.ndarray, camera: Camera, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
    if pixels.shape[:2] == camera.shape:
        return pixels
    if interpolation == cv2.INTER_AREA and pixels.shape[0] < 2.2 * camera.height:
        interpolation = cv2.INTER_LINEAR  # as good up to a half, and much faster
    return cv2.resize(pixels, (camera.width, camera.height), interpolation=interpolation)


def code_key(*packages: ModuleType) -> str:
    """Changes when these packages do, so that what their older code made is not used again."""
    files = sorted(path for package in packages for folder in package.__path__ for path in Path(folder).glob("*.py"))
    return hashlib.sha1(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def write_image(path: Path, pixels: np.ndarray) -> None:
    with new_file(path, replace=True) as staged:
        staged.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())


def write_array(path: Path, values: np.ndarray) -> None:
    with new_file(path, replace=True) as staged:
        np.save(staged, values)


def write_parallax(path: Path, parallax: np.ndarray) -> None:
    """Canonical pixels per metre of baseline; 0 where unknown."""
    write_image(path, np.ceil(parallax * _PARALLAX_STEPS).clip(0, 65535).astype(np.uint16))


def read_parallax(path: Path) -> np.ndarray:
    return read_image(path, cv2.IMREAD_UNCHANGED).astype(np.float32) / _PARALLAX_STEPS


class _Jobs(Dataset[Any]):
    def __init__(self, work: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._work, self._items = work, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Any:
        return self._work(self._items[index])


def _unchanged(value: Any) -> Any:
    return value


def in_parallel(work: Callable[[Any], Any], items: Sequence[Any], workers: int, what: str) -> Iterator[Any]:
    if items:
        cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork
        loader = DataLoader(_Jobs(work, items), None, num_workers=workers, collate_fn=_unchanged)
        yield from tqdm(loader, what, disable=None)
