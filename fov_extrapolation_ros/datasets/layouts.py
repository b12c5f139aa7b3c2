"""Data sets on disk as clips: KITTI, Cityscapes, CamVid, TUM RGB-D, TartanAir and plain pictures."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from fov_extrapolation_ros.datasets import indoor, kitti
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.kitti_tracks import read_tracks
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.recordings.images import list_images

# For single pictures without a calibration. Parallax does not depend on the focal length; it only sets their size.
_KITTI_HFOV, _KITTI_BASELINE_M = 81.4, 0.533
_CITYSCAPES = Camera(2048, 1024, 2262.5, 2262.5, 1097.0, 513.1), 0.209
_CITYSCAPES_PERIOD_NS = 10**9 // 17
_CAMVID = Camera.from_hfov(480, 360, 53.0)
Split = dict[tuple[str, int], set[int]]  # frames by drive and camera


def read_split(path: Path) -> Split:
    """Eigen's split as Monodepth2 lists it (`DAY/DRIVE FRAME l|r`), or as paths to its images."""
    wanted: Split = defaultdict(set)
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        words = line.split()
        try:
            if len(words) == 3:
                wanted[Path(words[0]).name, {"l": 2, "r": 3}[words[2]]].add(int(words[1]))
            elif words:
                *_, drive, camera, _, name = Path(words[0]).parts
                wanted[drive, int(camera[-1])].add(int(Path(name).stem))
        except (KeyError, ValueError) as error:
            raise InputError(f"line {number} of {path} is `{line.strip()}`: write DAY/DRIVE FRAME l|r") from error
    return wanted


def is_data_set(folder: Path) -> bool:
    return indoor.is_tum(folder) or kitti.find_drive(folder) is not None


def clips_under(
    folder: Path, split: Split | None = None, part: str = "train", other: Callable[[Path], list[Sample]] | None = None
) -> Iterator[Clip]:
    """`part` is Cityscapes' train or val. `other` gives the pictures of a folder in a layout that only it knows."""
    drive = kitti.find_drive(folder)
    if other and (samples := other(folder)):
        yield Clip(samples, is_video=False)
    elif isinstance(drive, kitti.RawDrive) or (drive and (folder / "calib.txt").is_file()):
        yield from _drive_clips(drive, split)
    elif drive:
        yield from _kitti_singles(folder)
    elif any(folder.glob("leftImg8bit*")):
        yield from cityscapes(folder, part)
    elif (folder / "trainannot").is_dir():
        yield from _camvid(folder)
    elif indoor.is_tum(folder):
        yield indoor.tum_clip(folder)
    elif indoor.is_tartanair(folder):
        yield indoor.tartanair_clip(folder)
    elif files := list_images(folder):
        yield Clip([Sample(path, assumed_camera(path)) for path in files], is_video=False)
    else:
        for child in sorted(each for each in folder.iterdir() if each.is_dir()):
            yield from clips_under(child, split, part, other)


def assumed_camera(image: Path) -> Camera:
    with Image.open(image) as picture:  # which reads only the header
        is_turned = picture.getexif().get(ExifTags.Base.Orientation, 1) > 4
        width, height = picture.size[:: -1 if is_turned else 1]
    return Camera.from_hfov(width, height, _KITTI_HFOV)


def _drive_clips(first: kitti.Drive, split: Split | None) -> Iterator[Clip]:
    drives = [replace(first, camera_index=index) for index in (first.camera_index, first.camera_index ^ 1)]
    files = [kitti.numbered_images(drive) for drive in drives]
    for drive, own, other, others in zip(drives, files, drives[::-1], files[::-1], strict=True):
        wanted = None if split is None else split.get((drive.folder.name, drive.camera_index), set())
        if not own or wanted == set():
            continue
        if drive.camera is None or drive.projection is None:
            raise InputError(f"{drive.folder} has no calibration file: unpack KITTI's calibration beside the drives")
        baseline_m, tracks = 0.0, read_tracks(drive)
        if others and other.projection is not None:
            baseline_m = float(drive.projection[0, 3] - other.projection[0, 3]) / drive.camera.fx
        for _, run in groupby(enumerate(own), lambda pair: pair[1] - pair[0]):
            samples = []
            for _, number in run:
                labels = drive.folder / "labels" / f"{own[number].stem}.png"
                sample = Sample(own[number], drive.camera, others.get(number), baseline_m, from_car=True)
                samples.append(
                    replace(
                        sample,
                        labels=labels if drive.camera_index == 2 and labels.is_file() else None,
                        pose=drive.pose(number),
                        stamp_ns=drive.stamp_ns(number),
                        lidar=_lidar_of(drive, own[number]),
                        tracks=None if tracks is None else tracks.get(number, {}),
                        is_wanted=wanted is None or number in wanted,
                    )
                )
            yield Clip(samples, is_video=True)


def _lidar_of(drive: kitti.Drive, image: Path) -> tuple[Path, np.ndarray] | None:
    scan = drive.folder / "velodyne_points/data" / f"{image.stem}.bin"
    if isinstance(drive, kitti.RawDrive) and drive.camera_from_lidar is not None and scan.is_file():
        return scan, drive.camera_from_lidar
    return None


def _with_partners(lefts: list[Sample], is_video: bool) -> Iterator[Clip]:
    yield Clip(lefts, is_video)
    if rights := [
        replace(left, image=left.partner, partner=left.image, baseline_m=-left.baseline_m, labels=None)
        for left in lefts
        if left.partner
    ]:
        yield Clip(rights, is_video and len(rights) == len(lefts))


def _existing(*paths: Path) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _kitti_singles(folder: Path) -> Iterator[Clip]:
    samples: list[Sample] = []
    for path in list_images(folder / "image_2"):
        camera, baseline_m = samples[0].camera if samples else assumed_camera(path), _KITTI_BASELINE_M
        if calibration := _existing(folder / "calib" / f"{path.stem}.txt"):
            table = kitti.read_table(calibration)
            baseline_m = float((table["P2"][3] - table["P3"][3]) / table["P2"][0])
        labels = _existing(*(folder / name / f"{path.stem}.png" for name in ("labels", "semantic")))
        samples.append(
            Sample(path, camera, _existing(folder / "image_3" / path.name), baseline_m, labels, from_car=True)
        )
    if samples:
        yield from _with_partners(samples, is_video=False)


def cityscapes(folder: Path, part: str) -> Iterator[Clip]:
    is_video = (folder / "leftImg8bit_sequence" / part).is_dir()
    left = "leftImg8bit_sequence" if is_video else "leftImg8bit"
    for city in sorted((folder / left / part).glob("*")):
        files = list_images(city)
        numbers = [path.stem.split("_")[-3:-1] for path in files]  # sequence and frame
        keys = [(sequence, int(frame) - n) if is_video else None for n, (sequence, frame) in enumerate(numbers)]
        for _, run in groupby(range(len(files)), keys.__getitem__):
            samples = [_cityscapes_sample(folder, left, files[n].relative_to(folder / left)) for n in run]
            # Only one frame of a sequence has a calibration file.
            described = next((sample for sample in samples if sample.camera != _CITYSCAPES[0]), samples[0])
            if is_video:
                samples = [
                    replace(sample, camera=described.camera, baseline_m=described.baseline_m) for sample in samples
                ]
            stamped = [
                replace(each, stamp_ns=each.stamp_ns + n * _CITYSCAPES_PERIOD_NS) for n, each in enumerate(samples)
            ]
            yield from _with_partners(stamped, is_video)


def _cityscapes_sample(folder: Path, left: str, name: Path) -> Sample:
    def beside(top: str, ending: str) -> Path | None:
        return _existing(folder / top / name.with_name(name.name.replace("leftImg8bit.png", ending)))

    camera, baseline_m = _CITYSCAPES
    if described := beside("camera", "camera.json"):
        facts = json.loads(described.read_bytes())
        camera = Camera(camera.width, camera.height, *(facts["intrinsic"][key] for key in ("fx", "fy", "u0", "v0")))
        baseline_m = facts["extrinsic"]["baseline"]
    partner = beside(left.replace("left", "right"), "rightImg8bit.png")
    return Sample(
        folder / left / name, camera, partner, baseline_m, beside("gtFine", "gtFine_labelIds.png"), from_car=True
    )


def _camvid(folder: Path) -> Iterator[Clip]:
    """As SegNet's authors prepared it: 480×360, in 11 classes."""
    images = [path for part in ("train", "val", "test") for path in list_images(folder / part)]
    pairs = [(path, folder / f"{path.parent.name}annot" / f"{path.stem}.png") for path in images]
    if samples := [Sample(path, _CAMVID, labels=labels, from_car=True) for path, labels in pairs if labels.is_file()]:
        yield Clip(samples, is_video=False)
