"""Semi-global matching of a true stereo pair."""

from functools import partial

import cv2
import numpy as np
import torch

from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.geometry.stereo import view_from_the_right
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.targets import Targets

_NEAREST_BASELINES = 5  # matching reaches as near as this: 2.7 m for KITTI


def match_pairs(targets: Targets, samples: list[Sample], workers: int) -> None:
    pairs = [sample for sample in samples if sample.partner and not sample.depth]
    missing = [sample for sample in pairs if not targets.path("matched", sample).is_file()]
    list(cache.in_parallel(partial(_match, targets), missing, workers, "matching stereo pairs"))


def _match(targets: Targets, sample: Sample) -> None:
    assert sample.partner
    camera = cache.canonical(sample.camera)
    pair = [read_image(path) for path in (sample.image, sample.partner)]
    if pair[0].shape[1] > 2.1 * camera.width:
        pair = [cache.fitted(each, camera.with_rows(2 * camera.height)) for each in pair]
    step = 1 if sample.baseline_m > 0 else -1
    zoom = pair[0].shape[1] / camera.width
    reach_px = zoom * camera.fx / _NEAREST_BASELINES
    parallax = match(pair[0][:, ::step], pair[1][:, ::step], reach_px)[:, ::step]
    parallax = cache.fitted(parallax / zoom / abs(sample.baseline_m), camera, cv2.INTER_NEAREST_EXACT)
    cache.write_parallax(targets.path("matched", sample), parallax)


def match(left: np.ndarray, right: np.ndarray, reach_px: float) -> np.ndarray:
    """The left view's disparity; 0 where the two directions disagree or the picture is burnt out."""
    reach = 16 * int(np.ceil(reach_px / 16))
    matcher = cv2.StereoSGBM.create(0, reach, 5, 600, 2400, 1, 31, 12, 150, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)

    def disparity_of(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        padded = [np.pad(each, ((0, 0), (reach, 0), (0, 0)), "edge") for each in (own, other)]
        return np.asarray(matcher.compute(padded[0], padded[1])[:, reach:] / 16, np.float32)

    disparity, back = disparity_of(left, right), disparity_of(right[:, ::-1], left[:, ::-1])[:, ::-1]
    lands = np.rint(np.arange(left.shape[1]) - disparity).astype(int)
    agrees = np.abs(np.take_along_axis(back, lands.clip(0, left.shape[1] - 1), 1) - disparity) < 1.5
    burnt = cv2.blur(cv2.cvtColor(np.ascontiguousarray(left), cv2.COLOR_BGR2GRAY), (7, 7)) > 250
    return np.asarray(disparity * ((disparity > 0) & (lands >= 0) & agrees & ~burnt))


def disoccluded(disparity: np.ndarray) -> np.ndarray:
    """The right view's pixels that the left does not show, from the left one's matches."""
    # Where matching failed, the background on the left is the likeliest surface.
    matched_at = np.maximum.accumulate(np.where(disparity > 0, np.arange(disparity.shape[1]), 0), 1)
    filled = cv2.medianBlur(np.take_along_axis(disparity, matched_at, 1), 5)
    return ~view_from_the_right(torch.tensor(filled)[None, None])[2][0, 0].numpy()
