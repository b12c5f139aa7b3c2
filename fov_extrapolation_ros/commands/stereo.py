"""`stereo`: views from beside single images or a video's frames, each at its own size."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.background import read_ahead, write_behind
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import Frame, RawFrame
from fov_extrapolation_ros.inputs.image_file import is_photo, read_image
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.recordings.progress import with_progress
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, Recording
from fov_extrapolation_ros.recordings.video import open_video
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.stereo_view import StereoView, StereoViewStage
from fov_extrapolation_ros.staging import new_folder
from fov_extrapolation_ros.viz.stereoscopy import anaglyph, side_by_side, wiggle
from fov_extrapolation_ros.viz.video import VideoWriter, new_video

ASSUMED_HFOV = 81.0
# Each makes a picture from a view and the frame's number.
_PICTURES: dict[str, Callable[[StereoView, int], np.ndarray]] = {
    "right": lambda view, _: view.right_bgr,
    "confidence": lambda view, _: (to_array(view.confidence) * 255).round().astype(np.uint8),
    "side-by-side": lambda view, _: side_by_side(view),
    "anaglyph": lambda view, _: anaglyph(view),
    "wiggle": wiggle,
}
_WIGGLE_FRAMES = 32
_SETTLING_S, _MOST_LAG = 1.0, 1.5  # of a chosen baseline, and the factor by which it may be too wide meanwhile
_log = logging.getLogger(__name__)


class _Views:
    """One input's views, by the endings of their names. Without any baseline it chooses one, and follows it slowly."""

    def __init__(self, stage: StereoViewStage, baselines_m: dict[str, float]) -> None:
        self._stage, self._baselines_m = stage, baselines_m
        self._chosen_m, self._stamp_ns, self._range_m = 0.0, 0, (math.inf, 0.0)

    def __call__(self, frame: Frame) -> dict[str, StereoView]:
        view = self._stage(frame)
        if self._baselines_m:
            return {ending: view.at(baseline_m) for ending, baseline_m in self._baselines_m.items()}
        wanted_m = view.baseline_m if view.has_scale else view.fusable_baseline_m
        kept = math.exp(-abs(frame.stamp_ns - self._stamp_ns) / 1e9 / _SETTLING_S)
        lag = min((self._chosen_m / wanted_m) ** kept, _MOST_LAG) if self._chosen_m else 1.0
        self._chosen_m, self._stamp_ns = wanted_m * lag, frame.stamp_ns
        self._range_m = min(self._range_m[0], self._chosen_m), max(self._range_m[1], self._chosen_m)
        return {"": view.at(self._chosen_m) if view.has_scale else view.unscaled(self._chosen_m)}

    def report(self, path: Path) -> None:
        if self._chosen_m and set(self._range_m) != {self._stage.baseline_m}:
            chosen = " to ".join(dict.fromkeys(f"{each:.2g}" for each in self._range_m))
            _log.info(
                "%s has no known scale, so its baseline is one that the eyes can fuse, about %s m; --baseline sets it",
                path.name, chosen,
            )  # fmt: skip


def stereo(
    inputs: list[Path],
    output: Path,
    settings: Settings,
    baselines_m: Sequence[float] = (),
    extras: Collection[str] = (),
) -> None:
    """With several baselines, each file's name says which it is for. With none, each input gets its own."""
    if missing := next((path for path in inputs if not path.is_file()), None):
        raise InputError(f"there is no image file {missing}: check the path")
    stem, count = Counter(path.stem for path in inputs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} inputs are named {stem}, so their results would collide: rename or run them apart")
    checked = [replace(settings, baseline=each).baseline for each in baselines_m]
    endings = {f"_{each:+g}m" if len(checked) > 1 else "": each for each in checked}
    assumed = not (settings.calibration or settings.hfov)
    prepare = Preparation(replace(settings, hfov=ASSUMED_HFOV) if assumed else settings)
    kinds = dict.fromkeys(["right", "confidence", *extras])
    photos = [path for path in inputs if is_photo(path)]
    with new_folder(output) as folder:
        folder.mkdir()
        with (
            read_ahead(prepare.rectified(RawFrame(0, "", read_image(path), None)) for path in photos) as frames,
            write_behind() as later,
        ):
            stage_for = cache(partial(StereoViewStage, settings))
            for path in tqdm(photos, unit="file", disable=None, delay=0.5):
                views = _Views(stage_for(is_photo=True), endings)
                _write_photo(folder / path.stem, views(next(frames)), kinds, later)
                views.report(path)
        for path in (each for each in inputs if each not in photos):
            views = _Views(stage_for(is_photo=False), endings)
            _write_videos(folder / path.stem, path, open_video(path, settings.fps), prepare, views, kinds)
            views.report(path)
    if assumed:
        _log.info("assumed KITTI's field of view, %g°: give --hfov or --calibration for another camera", ASSUMED_HFOV)


def _write_photo(stem: Path, views: dict[str, StereoView], kinds: Collection[str], later: Callable[..., None]) -> None:
    for ending in list(views):
        view = views.pop(ending)  # which frees the one before, as each keeps its full-size pictures
        for kind in kinds:
            if kind == "wiggle":
                later(_save_wiggle, Path(f"{stem}_{kind}{ending}.mp4"), [wiggle(view, step) for step in range(8)])
            else:
                later(_save_png, Path(f"{stem}_{kind}{ending}.png"), _PICTURES[kind](view, 0))
        later(np.save, f"{stem}_disparity{ending}.npy", to_array(view.disparity_px))


def _save_png(path: Path, pixels: np.ndarray) -> None:
    path.write_bytes(cv2.imencode(".png", pixels)[1].data)  # cv2.imwrite would hide a full disk


def _save_wiggle(path: Path, cycle: list[np.ndarray]) -> None:
    with new_video(path) as video:
        for step in range(_WIGGLE_FRAMES):
            video.write(cycle[step % len(cycle)], step * PERIOD_NS)


def _write_videos(
    stem: Path,
    source: Path,
    recording: Recording,
    prepare: Preparation,
    views: Callable[[Frame], dict[str, StereoView]],
    kinds: Collection[str],
) -> None:
    videos: dict[str, VideoWriter] = {}

    def encode(pictures: dict[str, np.ndarray], stamp_ns: int) -> None:
        for name, picture in pictures.items():
            videos[name].write(picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR), stamp_ns)

    with (
        ExitStack() as files,
        read_ahead(prepare.rectified(raw) for raw in recording) as frames,
        write_behind() as later,
    ):
        for number, frame in enumerate(with_progress(frames, recording.length)):
            pictures = {
                f"{stem}_{kind}{ending}.mp4": _PICTURES[kind](view, number)
                for ending, view in views(frame).items()
                for kind in kinds
            }
            videos = videos or {name: files.enter_context(new_video(Path(name), source)) for name in pictures}
            later(encode, pictures, frame.stamp_ns)
