"""What every source becomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice

from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.inputs.letterbox import Bars, has_black_edges

# Sources without a clock start here, because stamp 0 means "the latest" to TF.
START_NS = 10**9
PERIOD_NS = 10**8


def period_ns(fps: float) -> float:
    return 1e9 / fps if fps else PERIOD_NS


class Clock(Enum):
    """Where the frames' stamps come from."""

    NAMED = auto()  # the source names them, on a clock that other files may share
    ELAPSED = auto()  # only the time since the first frame is known
    ASSUMED = auto()  # nothing tells the frame rate


@dataclass(frozen=True)
class Recording:
    """A stream of frames that can be read again, and that holds only one in memory at a time."""

    length: int | None  # None when the source does not say
    read: Callable[[], Iterator[RawFrame]]
    clock: Clock = Clock.NAMED
    stamps_ns: Callable[[], list[int]] | None = None  # rising; of videos and folders of pictures

    def __iter__(self) -> Iterator[RawFrame]:
        return self.read()

    def without_bars(self, lead_in: int = 31) -> "Recording":
        """If it starts with black edges, `lead_in` frames are looked at beforehand, since a video may fade in."""

        def read() -> Iterator[RawFrame]:
            bars, frames = Bars(), iter(self)
            first = list(islice(frames, 1))
            if first and has_black_edges(first[0].bgr):
                for raw in islice(self, 0, lead_in, 5):
                    bars.cut(raw)
            yield from map(bars.cut, chain(first, frames))

        return replace(self, read=read)
