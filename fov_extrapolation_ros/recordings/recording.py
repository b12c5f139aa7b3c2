"""What every source becomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from fov_extrapolation_ros.inputs.frames import RawFrame

# Sources without a clock start here, because stamp 0 means "the latest" to TF.
START_NS = 10**9
PERIOD_NS = 10**8


@dataclass(frozen=True)
class Recording:
    """A stream of frames that can be read again, and that holds only one in memory at a time."""

    length: int | None  # None when the source does not say
    read: Callable[[], Iterator[RawFrame]]

    def __iter__(self) -> Iterator[RawFrame]:
        return self.read()
