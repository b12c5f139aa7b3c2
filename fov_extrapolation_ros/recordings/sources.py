"""Telling the kinds of source apart."""

from pathlib import Path

from fov_extrapolation_ros.datasets import indoor, kitti
from fov_extrapolation_ros.datasets.synthetic.drive import named_drive
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.image_file import is_photo
from fov_extrapolation_ros.recordings import bag, images
from fov_extrapolation_ros.recordings.bag_files import bag_files
from fov_extrapolation_ros.recordings.bag_topics import Topics
from fov_extrapolation_ros.recordings.recording import Recording
from fov_extrapolation_ros.recordings.video import open_video
from fov_extrapolation_ros.settings import Settings

__all__ = ["Topics", "open_recording"]


def open_recording(source: str, topics: Topics | None = None, settings: Settings | None = None) -> Recording:
    """`source` is a path, `synthetic[:SEED]` or `synthetic-room[:SEED]`."""
    path, settings = Path(source).expanduser(), settings or Settings()
    if not path.exists():
        if synthetic := named_drive(source):
            return synthetic.recording()
        raise InputError(f"{source} does not exist: give a bag, a KITTI folder, a video, images, or `synthetic`")
    if (path / "metadata.yaml").is_file() or bag_files(path):
        return bag.open_bag(path, topics or Topics(), settings).without_bars(lead_in=0)
    if path.is_file():
        return images.open_images([path]) if is_photo(path) else open_video(path, settings.fps)
    if drive := kitti.find_drive(path):
        return kitti.open_drive(drive)
    if indoor.is_tum(path):
        return indoor.tum_clip(path).recording()
    if files := images.list_images(path):
        return images.open_images(files, settings.fps)
    raise InputError(
        f"{source} holds no bag, KITTI camera or images: give the folder with metadata.yaml, image_02 or the pictures"
    )
