"""`stereo`: the right view of single images, each at its own size."""

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from fov_extrapolation_ros.devices import to_array
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.recordings.images import read_image
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage
from fov_extrapolation_ros.staging import new_folder

ASSUMED_HFOV = 81.0
_log = logging.getLogger(__name__)


def stereo(images: list[Path], output: Path, settings: Settings) -> None:
    if missing := next((path for path in images if not path.is_file()), None):
        raise InputError(f"there is no image file {missing}: check the path")
    stem, count = Counter(path.stem for path in images).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} images are named {stem}, so their results would collide: rename or run them apart")
    assumed = not (settings.calibration or settings.hfov)
    prepare, stage = (
        Preparation(replace(settings, hfov=ASSUMED_HFOV) if assumed else settings),
        StereoViewStage(settings),
    )
    with new_folder(output) as folder:
        folder.mkdir()
        for path in tqdm(images, unit="image", disable=None, delay=0.5):
            view = stage(prepare.rectified(RawFrame(0, "", read_image(path), None)))
            _write(folder / f"{path.stem}_right.png", view.right_bgr)
            _write(folder / f"{path.stem}_confidence.png", (to_array(view.confidence) * 255).round().astype(np.uint8))
            np.save(folder / f"{path.stem}_disparity.npy", to_array(view.disparity_px))
    if assumed:
        _log.info("assumed KITTI's field of view, %g°: give --hfov or --calibration for another camera", ASSUMED_HFOV)


def _write(path: Path, pixels: np.ndarray) -> None:
    # cv2.imwrite would hide a full disk.
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
