"""What every source becomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.letterbox import find_letterbox

# Sources without a clock start here, because stamp 0 means "the latest" to TF.
START_NS = 10**9
PERIOD_NS = 10**8
_JUDGED_FRAMES = 31


@dataclass(frozen=True)
class Recording:
    """A stream of frames that can be read again, and that holds only one in memory at a time."""

    length: int | None  # None when the source does not say
    read: Callable[[], Iterator[RawFrame]]

    def __iter__(self) -> Iterator[RawFrame]:
        return self.read()

    def without_bars(self) -> "Recording":
        """Black bars would be tracked, extrapolated, and counted into the field of view."""
        box = find_letterbox(raw.bgr for raw in islice(self, 0, _JUDGED_FRAMES, 5))
        if box is None:
            return self

        def cut(raw: RawFrame) -> RawFrame:
            has_bars = raw.bgr.shape[:2] == (box.height, box.width)
            return replace(raw, bgr=np.ascontiguousarray(box.picture(raw.bgr)), letterbox=box) if has_bars else raw

        return Recording(self.length, lambda: map(cut, self))
