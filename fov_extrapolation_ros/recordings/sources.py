"""Telling the kinds of source apart."""

from pathlib import Path

from fov_extrapolation_ros.datasets import indoor, kitti
from fov_extrapolation_ros.datasets.synthetic.drive import named_drive
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.image_file import is_photo
from fov_extrapolation_ros.recordings import bag, euroc, images
from fov_extrapolation_ros.recordings.bag_files import bag_files
from fov_extrapolation_ros.recordings.bag_topics import Topics
from fov_extrapolation_ros.recordings.pose_file import read_poses
from fov_extrapolation_ros.recordings.posing import with_poses, with_poses_beside
from fov_extrapolation_ros.recordings.recording import Recording
from fov_extrapolation_ros.recordings.trajectory import trajectory_of
from fov_extrapolation_ros.recordings.video import open_video
from fov_extrapolation_ros.settings import Settings

__all__ = ["Topics", "open_recording"]


def open_recording(source: str, topics: Topics | None = None, settings: Settings | None = None) -> Recording:
    """`source` is a path, `synthetic[:SEED]` or `synthetic-room[:SEED]`."""
    path, topics, settings = Path(source).expanduser(), topics or Topics(), settings or Settings()
    if not path.exists():
        if synthetic := named_drive(source):
            return synthetic.recording()
        raise InputError(f"{source} does not exist: give a bag, a KITTI folder, a video, images, or `synthetic`")
    if (path / "metadata.yaml").is_file() or bag_files(path):
        return bag.open_bag(path, topics, settings).without_bars(lead_in=0)
    # No topic has a point in its name.
    pose_file = Path(topics.odom).expanduser() if "." in topics.odom or Path(topics.odom).is_file() else None
    if path.is_file() and is_photo(path):
        return images.open_images([path])
    if camera := euroc.find_camera(path, topics.image):
        return euroc.open_euroc(camera, settings, pose_file)
    data_set = _data_set(path)
    recording = data_set or _video_or_pictures(path, settings.fps)
    if pose_file:
        return with_poses(recording, trajectory_of(read_poses(pose_file)), pose_file)
    return data_set or with_poses_beside(recording, path)


def _data_set(path: Path) -> Recording | None:
    if drive := kitti.find_drive(path):
        return kitti.open_drive(drive)
    return indoor.tum_clip(path).recording() if indoor.is_tum(path) else None


def _video_or_pictures(path: Path, fps: float) -> Recording:
    if path.is_file():
        return open_video(path, fps)
    if files := images.list_images(path):
        return images.open_images(files, fps)
    raise InputError(
        f"{path} holds no bag, data set or images: give the folder with metadata.yaml, image_02, mav0 or the pictures"
    )
