"""Label files. A data set with coarser classes than Cityscapes names a set of them; sets have ids from 32."""

from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np

from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label


class LabelSet(IntEnum):
    STRUCTURE = 32
    PLANT = 33
    VERGE = 34
    SIGN = 35
    VEHICLE = 36
    CYCLIST = 37
    NO_CLASS = 38  # floors, furniture and the like: none of the classes, and surely neither sky nor a mover
    STILL = 39  # neither a person nor a vehicle
    PEOPLE = 40
    WHEELED = 41


SURE_BORDER = 254  # in a map of the probability that two things meet, where 255 is unknown
MEMBERS = np.zeros((256, len(Label)), bool)  # by id, the classes that it allows
MEMBERS[: len(Label)] = np.eye(len(Label))
MEMBERS[LabelSet.STRUCTURE, [Label.BUILDING, Label.WALL]] = True
MEMBERS[LabelSet.PLANT, [Label.VEGETATION, Label.TERRAIN]] = True
MEMBERS[LabelSet.VERGE, [Label.SIDEWALK, Label.TERRAIN]] = True
MEMBERS[LabelSet.SIGN, [Label.TRAFFIC_LIGHT, Label.TRAFFIC_SIGN]] = True
MEMBERS[LabelSet.VEHICLE, Label.CAR : Label.MOTORCYCLE] = True
MEMBERS[LabelSet.CYCLIST, [Label.RIDER, Label.MOTORCYCLE, Label.BICYCLE]] = True
MEMBERS[LabelSet.NO_CLASS, : Label.SKY] = True
MEMBERS[LabelSet.STILL, : Label.PERSON] = True
MEMBERS[LabelSet.PEOPLE, [Label.PERSON, Label.RIDER]] = True
MEMBERS[LabelSet.WHEELED, Label.CAR :] = True

_CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_CAMVID = (
    Label.SKY, LabelSet.STRUCTURE, Label.POLE, Label.ROAD, LabelSet.VERGE, LabelSet.PLANT, LabelSet.SIGN, Label.FENCE,
    LabelSet.VEHICLE, Label.PERSON, LabelSet.CYCLIST,
)  # fmt: skip


def is_coarse(path: Path) -> bool:
    """Whether the file is CamVid's."""
    return path.parent.name in ("trainannot", "valannot", "testannot")


def read_label_sets(path: Path) -> np.ndarray:
    """Train ids and sets. Cityscapes' own files, and KITTI's `semantic/`, hold the longer list of label ids."""
    ids, table = read_image(path, cv2.IMREAD_GRAYSCALE), np.full(256, UNKNOWN_LABEL, np.uint8)
    if is_coarse(path):
        table[: len(_CAMVID)] = _CAMVID
    elif path.name.endswith("labelIds.png") or path.parent.name == "semantic":
        table[list(_CITYSCAPES_IDS)] = np.arange(len(Label))
    else:
        return ids
    return np.asarray(table[ids])


def borders_between(instances: np.ndarray) -> np.ndarray:
    """`SURE_BORDER` where two numbered things meet, 0 on the rest of them, and unknown elsewhere."""
    near = np.ones((5, 5), np.uint8)
    meet = cv2.dilate(instances, near) != cv2.erode(np.where(instances, instances, 255), near)
    return np.where(instances, SURE_BORDER * meet, UNKNOWN_LABEL).astype(np.uint8)


def without_sets(ids: np.ndarray) -> np.ndarray:
    return np.where(ids < len(Label), ids, np.uint8(UNKNOWN_LABEL))


def read_labels(path: Path) -> np.ndarray:
    return without_sets(read_label_sets(path))
