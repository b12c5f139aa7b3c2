"""The values of `wide/labels` (Cityscapes train ids) and of `wide/source`."""

from enum import IntEnum
from typing import Any


class Label(IntEnum):
    ROAD = 0
    SIDEWALK = 1
    BUILDING = 2
    WALL = 3
    FENCE = 4
    POLE = 5
    TRAFFIC_LIGHT = 6
    TRAFFIC_SIGN = 7
    VEGETATION = 8
    TERRAIN = 9
    SKY = 10
    PERSON = 11
    RIDER = 12
    CAR = 13
    TRUCK = 14
    BUS = 15
    TRAIN = 16
    MOTORCYCLE = 17
    BICYCLE = 18


FIRST_MOVABLE = Label.PERSON.value  # from here on: people and vehicles
UNKNOWN_LABEL = 255


def is_movable(labels: Any) -> Any:
    """People and vehicles, in an array or a tensor of labels."""
    return (labels >= FIRST_MOVABLE) & (labels != UNKNOWN_LABEL)


def is_person(labels: Any) -> Any:
    """On foot or riding."""
    return (labels == Label.PERSON.value) | (labels == Label.RIDER.value)


def is_vehicle(labels: Any) -> Any:
    """Cars, lorries, buses and trains."""
    return (labels >= Label.CAR.value) & (labels <= Label.TRAIN.value)


class Source(IntEnum):
    OBSERVED = 0
    REMEMBERED = 1
    IMAGINED = 2


class Support(IntEnum):
    """What the images say of a pixel's depth."""

    NONE = 0
    MEASURED = 1  # triangulated, and unchanged since
    CONTRADICTED = 2  # it moves, has changed, or matches no still depth
    MASKED = 3
