"""A recording's frames behind a progress bar."""

from collections.abc import Iterator

from tqdm import tqdm

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.recordings.recording import Recording


def frames_with_progress(recording: Recording) -> Iterator[RawFrame]:
    """The bar appears once the first frame has gone through, so that a refusal stays one line."""
    frames = iter(recording)
    first = next(frames, None)
    if first is None:
        raise InputError("the source holds no readable frame: check that it recorded the camera")
    yield first
    yield from tqdm(frames, total=recording.length, initial=1, unit="frame", disable=None)
