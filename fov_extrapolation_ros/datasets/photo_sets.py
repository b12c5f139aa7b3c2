"""Sets of single photos whose depth or labels have a format of their own."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.io import loadmat

from fov_extrapolation_ros.datasets.label_sets import LabelSet
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label

HFOV = 60.0  # assumed; parallax does not depend on it
_NYU_BORDER_PX, _NYU_FARTHEST_M = 10, 5.0
_COCO = {
    "person": LabelSet.PEOPLE, "bicycle": Label.BICYCLE, "car": Label.CAR, "motorcycle": Label.MOTORCYCLE,
    "bus": Label.BUS, "train": Label.TRAIN, "truck": LabelSet.VEHICLE, "traffic light": Label.TRAFFIC_LIGHT,
    "stop sign": Label.TRAFFIC_SIGN, "sky-other-merged": Label.SKY,
}  # fmt: skip
# Its living things include animals, and its far things buildings, poles and trees.
_IDD = Label.ROAD, LabelSet.STILL, LabelSet.PEOPLE, LabelSet.WHEELED, LabelSet.STILL, LabelSet.STILL, Label.SKY


@dataclass(frozen=True)
class PhotoTruth:
    bgr: np.ndarray
    labels: np.ndarray | None = None
    instances: np.ndarray | None = None  # uint8 numbers of the things, with 0 elsewhere
    depth_m: np.ndarray | None = None


@dataclass(frozen=True)
class Photo:
    image: Path
    read: Callable[[], PhotoTruth]
    from_car: bool | None = False


def photos_in(folder: Path) -> list[Photo]:
    """Empty unless this is the top folder of one of the sets."""
    return [photo for layout in (_nyu, _rgbdd, _coco, _portraits, _clothing, _idd) for photo in layout(folder)]


def _paired(
    folder: Path, pattern: str, beside: Callable[[Path], Path], read: Callable[[Path, Path], PhotoTruth],
    from_car: bool | None = False,
) -> Iterator[Photo]:  # fmt: skip
    for image in sorted(folder.glob(pattern)):
        if (truth := beside(image)).is_file():
            yield Photo(image, partial(read, image, truth), from_car)


def _nyu(folder: Path) -> Iterator[Photo]:
    """NYU Depth v2, with 8-bit depth that is scaled to each picture's farthest point. Its metres are a guess."""

    def read(image: Path, depth: Path) -> PhotoTruth:
        inner = np.s_[_NYU_BORDER_PX:-_NYU_BORDER_PX, _NYU_BORDER_PX:-_NYU_BORDER_PX]
        steps = read_image(depth, cv2.IMREAD_GRAYSCALE)[inner]
        return PhotoTruth(read_image(image)[inner], depth_m=steps * np.float32(_NYU_FARTHEST_M / 255))

    return _paired(folder, "nyu_datasets/*.jpg", lambda image: image.with_suffix(".png"), read)


def _rgbdd(folder: Path) -> Iterator[Photo]:
    def read(image: Path, depth: Path) -> PhotoTruth:
        return PhotoTruth(read_image(image), depth_m=read_image(depth, cv2.IMREAD_UNCHANGED) / np.float32(1000))

    def beside(image: Path) -> Path:
        return folder / "Depth" / image.name.replace("RGB.jpg", "HR_gt.png")

    return _paired(folder, "RGB/*_RGB.jpg", beside, read)


def _one_person(image: Path, is_person: np.ndarray) -> PhotoTruth:
    """People in the background are unmarked, so the rest is unknown."""
    labels = np.where(is_person, LabelSet.PEOPLE, UNKNOWN_LABEL).astype(np.uint8)
    return PhotoTruth(read_image(image), labels, is_person.astype(np.uint8))


def _portraits(folder: Path) -> Iterator[Photo]:
    def read(image: Path, mask: Path) -> PhotoTruth:
        return _one_person(image, read_image(mask, cv2.IMREAD_GRAYSCALE) > 127)

    return _paired(folder, "Training_Images/*.jpg", lambda image: folder / f"Ground_Truth/{image.stem}.png", read)


def _clothing(folder: Path) -> Iterator[Photo]:
    def read(image: Path, mask: Path) -> PhotoTruth:
        return _one_person(image, loadmat(mask)["groundtruth"] > 0)

    return _paired(folder, "photos/*.jpg", lambda image: folder / f"annotations/pixel-level/{image.stem}.mat", read)


def _idd(folder: Path) -> Iterator[Photo]:
    """The Indian Driving Dataset's lite version. Its cameras sit at all heights."""

    def read(image: Path, labels: Path) -> PhotoTruth:
        table = np.full(256, UNKNOWN_LABEL, np.uint8)
        table[: len(_IDD)] = _IDD
        return PhotoTruth(read_image(image), table[read_image(labels, cv2.IMREAD_GRAYSCALE)])

    def beside(image: Path) -> Path:
        name = image.relative_to(folder / "leftImg8bit")
        return folder / "gtFine" / name.with_name(name.name.replace("image.jpg", "label.png"))

    return _paired(folder, "leftImg8bit/*/*/*_image.jpg", beside, read, None)


def _coco(folder: Path) -> Iterator[Photo]:
    """Instance outlines or, for a part that has none, panoptic masks."""
    files = [*folder.glob("annotations/panoptic_*.json"), *folder.glob("annotations/instances_*.json")]
    for part, path in sorted({path.stem.partition("_")[2]: path for path in files}.items()):
        facts, annotations = json.loads(path.read_bytes()), defaultdict(list)
        categories = {each["id"]: each for each in facts["categories"]}
        for each in facts["annotations"]:
            annotations[each["image_id"]].append(each)
        for picture in facts["images"]:
            if (image := folder / part / picture["file_name"]).is_file():
                yield Photo(image, partial(_coco_truth, image, annotations[picture["id"]], categories, path))


def _coco_truth(image: Path, annotations: list[Any], categories: dict[int, Any], source: Path) -> PhotoTruth:
    bgr = read_image(image)
    labels, instances = np.full(bgr.shape[:2], LabelSet.STILL, np.uint8), np.zeros(bgr.shape[:2], np.uint8)
    segments = [pair for each in annotations for pair in _coco_segments(each, labels.shape, source)]
    # Small things lie on large ones.
    for number, (segment, mask) in enumerate(sorted(segments, key=lambda pair: -pair[0]["area"])):
        category = categories[segment["category_id"]]
        is_thing = category.get("isthing", True)
        if category["name"] in _COCO or not is_thing or source.name.startswith("panoptic"):
            labels[mask] = _COCO.get(category["name"], LabelSet.NO_CLASS if is_thing else LabelSet.STILL)
        else:  # outlines overlap, and a person stays one behind a tie
            labels[mask & (labels == LabelSet.STILL)] = LabelSet.NO_CLASS
        if is_thing and not segment["iscrowd"] and category["supercategory"] in ("person", "vehicle", "animal"):
            instances[mask] = 1 + number % 255
    return PhotoTruth(bgr, labels, instances)


def _coco_segments(annotation: Any, shape: tuple[int, ...], source: Path) -> Iterator[tuple[Any, np.ndarray]]:
    if "segments_info" in annotation:
        ids = read_image(source.with_suffix("") / annotation["file_name"]) @ np.array([256**2, 256, 1])
        yield from ((segment, ids == segment["id"]) for segment in annotation["segments_info"])
    elif isinstance(outlines := annotation["segmentation"], dict):  # a crowd, as lengths of runs down the columns
        runs = np.repeat(np.arange(len(outlines["counts"])) % 2, outlines["counts"])
        yield annotation, runs.reshape(shape[::-1]).T > 0
    else:
        mask = np.zeros(shape, np.uint8)
        for outline in outlines:
            cv2.fillPoly(mask, [np.rint(np.reshape(outline, (-1, 2)) - 0.5).astype(np.int32)], (1,))
        yield annotation, mask > 0
