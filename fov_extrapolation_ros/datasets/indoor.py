"""Indoor clips with depth: the layouts of TUM RGB-D and of TartanAir."""

from decimal import Decimal
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import rigid
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.image_file import read_image
from fov_extrapolation_ros.recordings.images import list_images
from fov_extrapolation_ros.recordings.pose_file import read_poses
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, START_NS
from fov_extrapolation_ros.recordings.trajectory import SAME_MOMENT_NS, Trajectory, camera_pose

_TARTANAIR = Camera(640, 480, 320.0, 320.0, 319.5, 239.5)


def is_tum(folder: Path) -> bool:
    return (folder / "rgb.txt").is_file()


def _lines(path: Path) -> list[tuple[int, str]]:
    lines = path.read_text("utf-8-sig", "replace").splitlines() if path.is_file() else []
    return [(number, text) for number, line in enumerate(lines, 1) if (text := line.partition("#")[0].strip())]


def _stamped(path: Path, form: str) -> list[tuple[int, str]]:
    """Stamps, and the rest of their lines, in the order of time."""
    rows = []
    for number, line in _lines(path):
        try:
            seconds, rest = line.split(None, 1)
            rows.append((int(Decimal(seconds) * 10**9), rest))
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"line {number} of {path} is `{line}`: write {form}") from error
    return sorted(rows)


def _numbers(text: str, path: Path, form: str) -> np.ndarray:
    try:
        numbers = np.array(text.replace(",", " ").split(), float)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != len(form.split()) or not np.isfinite(numbers).all():
        raise InputError(f"{path} has `{text}` where it needs the numbers {form}")
    return numbers


def _camera(folder: Path, image: Path) -> Camera:
    path = folder / "calibration.txt"
    if not path.is_file():
        raise InputError(f"{folder} has no calibration.txt: write `fx fy cx cy` into it")
    fx, fy, cx, cy = _numbers(" ".join(line for _, line in _lines(path)), path, "fx fy cx cy").tolist()
    if min(fx, fy) <= 0:
        raise InputError(f"{path} gives a focal length of {min(fx, fy):g}: write `fx fy cx cy`, in pixels")
    height, width = read_image(image).shape[:2]
    return Camera(width, height, fx, fy, cx, cy)


def _poses(path: Path, stamps_ns: list[int]) -> list[RobotPose | None]:
    if not _lines(path):
        return [None] * len(stamps_ns)
    file = read_poses(path)
    trajectory = Trajectory(file.stamps_ns, file.poses)
    return [trajectory.at(stamp_ns, 2 * PERIOD_NS) for stamp_ns in stamps_ns]


def tum_clip(folder: Path) -> Clip:
    """rgb.txt and calibration.txt and, if they are there, depth.txt and groundtruth.txt."""
    images, depths = (_stamped(folder / name, "SECONDS FILE") for name in ("rgb.txt", "depth.txt"))
    if not images:
        raise InputError(f"{folder / 'rgb.txt'} lists no image: write SECONDS FILE on each line")
    camera, stamps_ns = _camera(folder, folder / images[0][1]), [stamp_ns for stamp_ns, _ in images]
    depth_stamps_ns = np.array([stamp_ns for stamp_ns, _ in depths], np.int64)
    # Stamp 0 means "the latest" to TF.
    shift_ns, samples = max(START_NS - stamps_ns[0], 0), []
    for (stamp_ns, name), pose in zip(images, _poses(folder / "groundtruth.txt", stamps_ns), strict=True):
        after = int(np.searchsorted(depth_stamps_ns, stamp_ns))
        near = [(abs(depth_ns - stamp_ns), file) for depth_ns, file in depths[max(after - 1, 0) : after + 1]]
        depth = folder / min(near)[1] if near and min(near)[0] <= SAME_MOMENT_NS else None
        samples.append(
            Sample(folder / name, camera, depth=depth, pose=pose, stamp_ns=stamp_ns + shift_ns, from_car=False)
        )
    return Clip(samples, is_video=True)


def is_tartanair(folder: Path) -> bool:
    return (folder / "depth_left").is_dir() and bool(list_images(folder / "image_left"))


def tartanair_clip(folder: Path) -> Clip:
    path = folder / "pose_left.txt"
    rows, samples = _lines(path), []
    # Its world and its camera are both north, east, down.
    upright, ned_from_optical = rigid(np.diag([1, -1, -1])), rigid([[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    for n, image in enumerate(list_images(folder / "image_left")):
        depth, pose = folder / "depth_left" / f"{image.stem}_depth.npy", None
        if n < len(rows):
            numbers = _numbers(rows[n][1], path, "tx ty tz qx qy qz qw")
            ned = rigid(Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3])
            pose = camera_pose(upright @ ned @ ned_from_optical)
        known, stamp_ns = depth if depth.is_file() else None, START_NS + n * PERIOD_NS
        samples.append(Sample(image, _TARTANAIR, depth=known, pose=pose, stamp_ns=stamp_ns, from_car=False))
    return Clip(samples, is_video=True)
