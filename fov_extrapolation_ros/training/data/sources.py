"""Everything that `--data` takes, as clips. Bags, videos and synthetic worlds are unpacked into a cache."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, astuple
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from fov_extrapolation_ros.datasets import photo_sets, synthetic
from fov_extrapolation_ros.datasets.clips import Clip, Sample, key_of, samples_of
from fov_extrapolation_ros.datasets.label_sets import LabelSet
from fov_extrapolation_ros.datasets.layouts import Split, clips_under, is_data_set
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom, named_drive
from fov_extrapolation_ros.datasets.synthetic.render import Truth
from fov_extrapolation_ros.datasets.synthetic.stills import draw_still
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label
from fov_extrapolation_ros.recordings.images import list_images
from fov_extrapolation_ros.recordings.recording import START_NS
from fov_extrapolation_ros.recordings.sources import Topics, open_recording
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training.data import cache

_STREET_BASELINE_M, _ROOM_BASELINE_M = 0.54, 0.06
_LONGEST_STEP_NS = 10**9
_PHOTOS, _PHOTO_PX = 200, 128


class Sources:
    """`settings` and `topics` say how to read bags and videos. Unless `full_size`, frames are shrunk."""

    def __init__(
        self, folder: Path, settings: Settings, topics: Topics, workers: int = 0, full_size: bool = False
    ) -> None:
        self._folder, self._settings, self._topics = folder, settings, topics
        self._workers, self._full_size = workers, full_size

    def gather(self, sources: Iterable[str], split: Split | None = None, part: str = "train") -> list[Clip]:
        clips: list[Clip] = []
        for source in sources:
            path = Path(source).expanduser()
            if path.exists():
                found = self._recorded(path) if self._is_recording(path) else self._data_sets(path, split, part)
            elif drive := named_drive(source):
                found = [self._rendered(drive)]
            elif match := re.fullmatch(r"synthetic-stills:(\d+)", source):
                found = self._stills(int(match[1]), clips)
            else:
                raise InputError(f"{source} does not exist: give a data set, a bag, a video, images, or `synthetic`")
            if not found:
                raise InputError(f"{source} holds no pictures: check the path{' and --split' if split else ''}")
            clips += found
        return clips

    def _data_sets(self, path: Path, split: Split | None, part: str) -> list[Clip]:
        def unpacked(folder: Path) -> list[Sample]:
            photos, unpack = photo_sets.photos_in(folder), partial(_unpacked, self._folder / "photos")
            return list(cache.in_parallel(unpack, photos, 0, f"reading {folder.name}"))

        return list(clips_under(path, split, part, unpacked))

    def _is_recording(self, path: Path) -> bool:
        is_video = (self._settings.hfov or self._settings.calibration) and list_images(path) and not is_data_set(path)
        return bool(path.is_file() or (path / "metadata.yaml").is_file() or is_video)

    def _rendered_folder(self, name: str) -> Path:
        return self._folder / f"{name}-{cache.code_key(synthetic)}"

    def _rendered(self, drive: SyntheticDrive) -> Clip:
        if not self._full_size:
            drive = type(drive)(drive.seed, cache.canonical(drive.camera))
        is_room = isinstance(drive, SyntheticRoom)
        folder = self._rendered_folder(f"{'room' if is_room else 'street'}-{drive.seed}-{drive.camera.height}")
        samples = [
            Sample(
                folder / f"{n}.jpg", drive.camera, folder / f"{n}-right.jpg",
                _ROOM_BASELINE_M if is_room else _STREET_BASELINE_M, folder / f"{n}-labels.png", folder / f"{n}.npy",
                drive.pose(n), START_NS + round(n / drive.rate_hz * 1e9), from_car=not is_room, is_rendered=True,
                tracks=drive.tracks_at(n / drive.rate_hz),
            )
            for n in drive.indices
        ]  # fmt: skip
        missing = [(n, sample) for n, sample in enumerate(samples) if not sample.image.is_file()]
        list(cache.in_parallel(partial(_render_frame, drive), missing, self._workers, f"rendering {folder.name}"))
        return Clip(samples, is_video=True)

    def _stills(self, count: int, earlier: list[Clip]) -> list[Clip]:
        """Some of their surfaces show pieces of the real pictures that come before them in `--data`."""
        real = [sample for sample in samples_of(earlier) if not sample.is_rendered]
        real = real[:: 1 + len(real) // _PHOTOS]
        keys = hashlib.sha1("".join(sample.key for sample in real).encode()).hexdigest()[:8]
        folder = self._rendered_folder(f"stills-{keys}")
        missing = [n for n in range(count) if not (folder / f"{n}.json").is_file()]
        photos = [_piece_of(sample, n) for n, sample in enumerate(real if missing else ())]
        list(cache.in_parallel(partial(_render_still, folder, photos), missing, self._workers, "rendering stills"))
        samples = [_still(folder, n, *json.loads((folder / f"{n}.json").read_bytes())) for n in range(count)]
        return [Clip(samples, is_video=False)] if samples else []

    def _recorded(self, path: Path) -> list[Clip]:
        folder = self._folder / f"recording-{key_of(path)}"
        index, asked = folder / "samples.json", [asdict(self._settings), asdict(self._topics), self._full_size]
        suffix = "png" if self._full_size else "jpg"
        if not index.is_file() or json.loads(index.read_bytes())["asked"] != asked:
            prepare, recording, rows = (
                Preparation(self._settings),
                open_recording(str(path), self._topics, self._settings),
                [],
            )
            for n, raw in enumerate(tqdm(recording, f"reading {path.name}", recording.length, disable=None, delay=1)):
                frame = prepare.rectified(raw)
                camera = frame.camera if self._full_size else cache.canonical(frame.camera)
                cache.write_image(folder / f"{n}.{suffix}", cache.fitted(frame.bgr, camera, cv2.INTER_AREA))
                rows.append((raw.time_ns, astuple(camera), frame.pose and astuple(frame.pose)))
            with new_file(index, replace=True) as staged:
                staged.write_text(json.dumps({"asked": asked, "frames": rows}, default=np.ndarray.tolist))

        clips: list[Clip] = []
        for n, (stamp_ns, camera, pose) in enumerate(json.loads(index.read_bytes())["frames"]):
            robot = RobotPose(*[np.array(each) if isinstance(each, list) else each for each in pose]) if pose else None  # type: ignore[arg-type]
            sample = Sample(folder / f"{n}.{suffix}", Camera(*camera), pose=robot, stamp_ns=stamp_ns)
            last = clips[-1].samples[-1] if clips else None
            if not last or not 0 <= stamp_ns - last.stamp_ns <= _LONGEST_STEP_NS or last.camera != sample.camera:
                clips.append(Clip([], is_video=True))
            clips[-1].samples.append(sample)
        return clips


def _unpacked(folder: Path, photo: photo_sets.Photo) -> Sample:
    """Each set has formats of its own, so its pictures are written again in ours, at the size that training needs."""
    stem = folder / key_of(photo.image)
    image, labels, instances, depth, facts = (
        Path(f"{stem}{ending}") for ending in (".jpg", "-labels.png", "-instances.png", ".npy", ".json")
    )
    if not facts.is_file():
        truth = photo.read()
        camera = cache.canonical(Camera.from_hfov(truth.bgr.shape[1], len(truth.bgr), photo_sets.HFOV))
        cache.write_image(image, cache.fitted(truth.bgr, camera.with_rows(min(2 * camera.height, len(truth.bgr)))))
        for path, values in ((labels, truth.labels), (instances, truth.instances)):
            if values is not None:
                cache.write_image(path, cache.fitted(values, camera, cv2.INTER_NEAREST_EXACT))
        if truth.depth_m is not None:
            cache.write_array(depth, cache.fitted(truth.depth_m, camera, cv2.INTER_NEAREST_EXACT).astype(np.float16))
        with new_file(facts, replace=True) as staged:
            staged.write_text(json.dumps(astuple(camera)))
    labelled, measured, outlined = (path if path.is_file() else None for path in (labels, depth, instances))
    camera = Camera(*json.loads(facts.read_bytes()))
    return Sample(image, camera, labels=labelled, depth=measured, instances=outlined, from_car=photo.from_car)


def _piece_of(sample: Sample, seed: int) -> np.ndarray:
    bgr = cache.fitted(read_image(sample.image), cache.canonical(sample.camera))
    top, left = np.random.default_rng(seed).integers(np.maximum(np.subtract(bgr.shape[:2], _PHOTO_PX), 1))
    return bgr[top : top + _PHOTO_PX, left : left + _PHOTO_PX].copy()


def _write_truth(sample: Sample, truth: Truth) -> None:
    assert sample.labels and sample.depth
    # A room's wall is not the street's wall that Cityscapes means.
    has_no_class = np.isin(truth.labels, (UNKNOWN_LABEL, Label.WALL))
    cache.write_image(sample.labels, np.where(has_no_class, np.uint8(LabelSet.NO_CLASS), truth.labels))
    cache.write_array(sample.depth, truth.depth_m.astype(np.float16))
    cache.write_image(sample.image, truth.bgr)


def _render_frame(drive: SyntheticDrive, numbered: tuple[int, Sample]) -> None:
    index, sample = numbered
    assert sample.partner
    cache.write_image(sample.partner, drive.view(index, sample.baseline_m).bgr)
    _write_truth(sample, drive.view(index))


def _still(folder: Path, number: int, camera: list[float], from_car: bool | None) -> Sample:
    image, labels, depth = (folder / f"{number}{ending}" for ending in (".jpg", "-labels.png", ".npy"))
    lens = Camera(int(camera[0]), int(camera[1]), *camera[2:])
    return Sample(image, lens, labels=labels, depth=depth, from_car=from_car, is_rendered=True)


def _render_still(folder: Path, photos: list[np.ndarray], number: int) -> None:
    camera, truth, from_car = draw_still(number, photos)
    _write_truth(_still(folder, number, list(astuple(camera)), from_car), truth)
    with new_file(folder / f"{number}.json", replace=True) as staged:
        staged.write_text(json.dumps([astuple(camera), from_car]))
