"""Scores that need no video: labels, depth from one picture, and the stereo view."""

from dataclasses import replace
from itertools import zip_longest

import cv2
import numpy as np
import torch
from tqdm import tqdm

from fov_extrapolation_ros.backends.backend import Backend
from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.backends.scene_model import SceneModel
from fov_extrapolation_ros.datasets.clips import Sample
from fov_extrapolation_ros.datasets.label_sets import read_labels
from fov_extrapolation_ros.evaluation import lidar
from fov_extrapolation_ros.evaluation.measures import (
    Scores,
    Tally,
    confusion,
    depth_error,
    label_scores,
    likenesses,
    psnr,
    ssim,
)
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.inputs.frames import Frame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.perception.prior import Networks
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.stereo_view import StereoViewStage
from fov_extrapolation_ros.training.data.matching import disoccluded, match

_NEAREST_M, _FARTHEST_M = 0.1, 50.0
_MOST_COMPARED_PIXELS = 200_000


def frame_of(sample: Sample, max_height: int = Settings.max_height) -> Frame:
    return Preparation(Settings(max_height=max_height)).uncropped(sample.frame())


def true_depth(sample: Sample, camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and metres, from the lidar or the depth image."""
    if sample.lidar:
        return lidar.project(lidar.read_scan(sample.lidar[0]), sample.lidar[1], camera)
    depth_m = cv2.resize(sample.depth_m(), camera.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    rows, columns = (3 * each for each in np.nonzero(((depth_m > _NEAREST_M) & (depth_m < _FARTHEST_M))[::3, ::3]))
    return rows, columns, depth_m[rows, columns]


@torch.inference_mode()
def score_prior(samples: list[Sample], settings: Settings) -> Scores:
    """The scene network's depth from each whole picture alone. Errors of shape and of scale are of log depth."""
    model, tally = SceneModel(settings, Backend(settings)), Tally()
    for sample in tqdm(samples, "single pictures", disable=None):
        frame = frame_of(sample)
        seen, (rows, columns, truth_m) = model.seen(frame.camera), true_depth(sample, frame.camera)
        if len(truth_m):
            maps = model(frame.bgr, seen)
            log_parallax, stated = to_array(resize(torch.cat(maps[:2], 1)[0], frame.camera.shape))[:, rows, columns]
            depth_m = seen.fx / np.exp(log_parallax)
            error = np.log(depth_m / truth_m)
            tally.add(
                {
                    "relative_error": depth_error(depth_m, truth_m),
                    "shape_error": np.abs(error - np.median(error)).mean(),
                    "stated_shape_error": stated.mean(),
                    "scale_error": abs(np.median(error)),
                    "stated_scale_error": float(maps.scale_error),
                }
            )
    return tally.means()


@torch.inference_mode()
def score_labels(samples: list[Sample], settings: Settings) -> Scores:
    networks, counts = Networks(settings, Backend(settings)), []
    for sample in tqdm(samples, "labels", disable=None):
        assert sample.labels
        frame, truth = frame_of(sample), read_labels(sample.labels)
        labels = cv2.resize(
            networks(frame.bgr, frame.camera).labels, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
        )
        counts.append(confusion(labels, truth))
    return label_scores(np.sum(counts, 0)) | {"pictures": len(samples)}


def score_stereo(samples: list[Sample], settings: Settings, baselines: bool) -> dict[str, Scores]:
    stage, flat = StereoViewStage(settings, is_photo=True), StereoViewStage(replace(settings, networks=False))
    tallies: dict[str, Tally] = {}
    for sample in tqdm(samples, "stereo", disable=None):
        assert sample.partner
        frame, truth = (
            frame_of(sample, settings.max_height),
            frame_of(replace(sample, image=sample.partner), settings.max_height).bgr,
        )
        view, hidden = (
            stage(frame).at(sample.baseline_m),
            disoccluded(match(frame.bgr, truth, frame.camera.fx * sample.baseline_m / 3)),
        )
        made = {"stereo": view.right_bgr, "stereo, before the refiner": view.warped_bgr}
        if baselines:
            made |= {
                "stereo, flat world": flat(frame).at(sample.baseline_m).right_bgr,
                "stereo, left image copied": frame.bgr,
            }
        # LPIPS takes seconds for each full-size picture on a CPU, so there the comparisons go without.
        is_quick = stage.device.type != "cpu" or truth.size < 3 * _MOST_COMPARED_PIXELS
        alike = likenesses(list(made.values())[: None if is_quick else 1], truth, stage.device)
        for (name, picture), likeness in zip_longest(made.items(), alike):
            scores = {"psnr": psnr(picture, truth), "disocclusion_psnr": psnr(picture[hidden], truth[hidden])}
            tallies.setdefault(name, Tally()).add(scores | (likeness or {"ssim": ssim(picture, truth)}))
    return {name: tally.means() | {"pairs": len(samples)} for name, tally in tallies.items()}
