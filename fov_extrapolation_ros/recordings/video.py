"""Video files."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import DEFAULT_CAMERA_FRAME, RawFrame
from fov_extrapolation_ros.inputs.limits import refuse_huge
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, START_NS, Recording


def open_video(path: Path) -> Recording:
    def unreadable(cause: object) -> InputError:
        return InputError(f"cannot read {path} as a video ({cause}): give a bag, a KITTI folder, a video or images")

    # An absolute path cannot be mistaken for a URL.
    location = str(path.absolute())
    try:
        with av.open(location) as container:
            if not container.streams.video:
                raise unreadable("it has no picture")
            refuse_huge(container.streams.video[0].width, container.streams.video[0].height)
            length = container.streams.video[0].frames or None
    except av.FFmpegError as error:
        raise unreadable(error.strerror) from error

    def read() -> Iterator[RawFrame]:
        try:
            with av.open(location) as container:
                for n, picture in enumerate(container.decode(video=0)):
                    elapsed_ns = n * PERIOD_NS if picture.pts is None else round(picture.time * 1e9)
                    bgr = np.ascontiguousarray(
                        np.rot90(picture.to_ndarray(format="bgr24"), round(picture.rotation / 90))
                    )
                    yield RawFrame(START_NS + elapsed_ns, DEFAULT_CAMERA_FRAME, bgr, None)
        except av.FFmpegError as error:
            raise unreadable(error.strerror) from error

    return Recording(length, read).without_bars()
