"""Scores of the view all round, against a synthetic world in which every direction has its truth."""

import math
from dataclasses import replace

import cv2
import numpy as np
from tqdm import trange

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.datasets.synthetic.render import render
from fov_extrapolation_ros.evaluation.measures import Scores, psnr
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import from_rotation_vector, invert
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.rendering.around import CYLINDER
from fov_extrapolation_ros.rendering.drawn import DrawnView
from fov_extrapolation_ros.settings import Settings

_SCORED_AT_S, _BAND_DEGREES = 10.0, 15.0
_FACES = 8
_SAME_DEPTH = 0.03
_REACH_PX = math.floor(CYLINDER.focal_px * math.tan(math.radians(_BAND_DEGREES)))
_BAND = slice(CYLINDER.height // 2 - _REACH_PX, CYLINDER.height // 2 + _REACH_PX)

Seen = tuple[Camera, np.ndarray, np.ndarray]  # a frame's camera, true `odom_from_camera` and true depth


def score_panorama(drive: SyntheticDrive, settings: Settings) -> Scores:
    """After 10 s with the middle half of the picture."""
    settings = replace(settings, crop=0.5, fov_scale=2.0)
    pipeline, prepare, seen = Pipeline(settings, ["aggregator"]), Preparation(settings), []
    for index in trange(round(_SCORED_AT_S * drive.rate_hz) + 1, desc="around", disable=None):
        truth, margin = drive.view(index), drive.camera.width // 4
        views = pipeline(prepare(drive.frame_at(index / drive.rate_hz, truth))).aggregator
        seen.append(
            (drive.camera.padded(-margin), drive.pose(index).odom_from_camera, truth.depth_m[:, margin:-margin])
        )
    assert views
    return panorama_scores(views.around, drive, _SCORED_AT_S, seen)


def panorama_scores(around: DrawnView, drive: SyntheticDrive, time_s: float, seen: list[Seen]) -> Scores:
    """Of the still surfaces within 15° of the horizon that were ever in view. The last frame is the present."""
    pose = seen[-1][1] @ invert(around.snapshot.present.view.world_from_camera) @ around.view.world_from_camera
    bgr, range_m, is_still, rays = _true_band(drive, time_s, pose)
    points, was_seen = np.dstack([rays * range_m[..., None], is_still])[is_still] @ pose.T, np.zeros_like(is_still)
    for camera, odom_from_camera, depth_m in seen:
        u, v, z = camera.matrix @ invert(odom_from_camera)[:3] @ points.T
        columns, rows = (np.rint(each / z.clip(1e-3)).astype(int) for each in (u, v))
        inside = (z > 0) & (columns >= 0) & (columns < camera.width) & (rows >= 0) & (rows < camera.height)
        inside[inside] = np.abs(depth_m[rows[inside], columns[inside]] / z[inside] - 1) < _SAME_DEPTH
        was_seen[is_still] |= inside

    maps = around.source, around.uncertainty, around.depth_m, around.depth_uncertainty
    source, stated, depth_m, stated_depth = (to_array(each)[_BAND] for each in maps)
    remembered, made = (source == Source.REMEMBERED) & is_still, around.bgr[_BAND]
    return {
        "shown_share": float(np.mean(source[was_seen] != Source.IMAGINED)),
        "remembered_unseen_share": float(np.mean(~was_seen[remembered])),
        "remembered_psnr": psnr(made[remembered], bgr[remembered]),
        "colour_error": float(np.abs(made / 255 - bgr / 255)[remembered].mean()),
        "stated_colour_error": float(stated[remembered].mean()),
        "depth_error": float(np.abs(depth_m[remembered] / range_m[remembered] - 1).clip(max=1).mean()),
        "stated_depth_error": float(stated_depth[remembered].clip(max=1).mean()),
    }


def _true_band(drive: SyntheticDrive, time_s: float, pose: np.ndarray) -> tuple[np.ndarray, ...]:
    """Colour, range, what is a still surface, and the rays of unit range. Pinhole views are joined to make them."""
    angles = (np.arange(CYLINDER.width) + 0.5 - CYLINDER.width / 2) / CYLINDER.focal_px
    downs = (np.arange(_BAND.start, _BAND.stop)[:, None] - CYLINDER.cy) / CYLINDER.focal_px
    camera, faces = Camera.from_hfov(400, 320, 360 / _FACES + 2), []
    for own in np.split(angles, _FACES):
        turned = pose @ from_rotation_vector([0, own.mean(), 0])
        truth, off = render([each.at(time_s) for each in drive.solids], camera, turned, drive.seed), own - own.mean()
        places = np.broadcast_arrays(camera.cx + camera.fx * np.tan(off), camera.cy + camera.fy * downs / np.cos(off))
        columns, rows = (np.rint(each).astype(int) for each in places)
        bgr = cv2.GaussianBlur(truth.bgr, (0, 0), 0.6)[rows, columns]
        depth_m = truth.depth_m[rows, columns]
        faces.append((bgr, depth_m.clip(max=1e4) / np.cos(off), np.isfinite(depth_m) & ~truth.moving[rows, columns]))
    rays = np.dstack(np.broadcast_arrays(np.sin(angles), downs, np.cos(angles)))
    return *(np.hstack(each) for each in zip(*faces, strict=True)), rays
