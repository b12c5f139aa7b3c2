"""Stamps as they really come: repeated, late, looping, or all zero."""

from enum import Enum, auto
from typing import Any

from fov_extrapolation_ros.inputs.transforms import LATE_NS, stamp_ns


class Order(Enum):
    NEXT = auto()  # a repeated stamp too
    LATE = auto()  # overtaken on its way, and of no use now
    JUMPED_BACK = auto()


class Timeline:
    def __init__(self) -> None:
        self._latest_ns, self._late = 0, 0

    def place(self, time_ns: int) -> Order:
        is_behind = time_ns < self._latest_ns
        # A third frame in a row from just before is a short loop, not bad luck.
        if is_behind and self._latest_ns - time_ns <= LATE_NS and self._late < 2:
            self._late += 1
            return Order.LATE
        self._latest_ns, self._late = time_ns, 0
        return Order.JUMPED_BACK if is_behind else Order.NEXT


def time_of(message: Any, arrived_ns: int) -> int:
    """A message without a stamp happened when it arrived."""
    return stamp_ns(message) or arrived_ns
