"""EuRoC's folders, a layout that TUM-VI and others share."""

import logging
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.geometry.poses import invert, rigid
from fov_extrapolation_ros.inputs.calibration_file import read_calibration
from fov_extrapolation_ros.recordings.images import open_timed_images
from fov_extrapolation_ros.recordings.pose_file import read_poses
from fov_extrapolation_ros.recordings.posing import with_poses
from fov_extrapolation_ros.recordings.recording import START_NS, Clock, Recording
from fov_extrapolation_ros.recordings.tables import is_number, rows_of
from fov_extrapolation_ros.recordings.trajectory import Trajectory
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.yaml_files import parse_yaml, read_text

_POSE_SENSORS = ("state_groundtruth_estimate0", "vicon0", "mocap0")  # best first
_log = logging.getLogger(__name__)


def find_camera(folder: Path, asked: str = "") -> Path | None:
    """`folder` is a sequence, its `mav0`, or a camera in that."""
    cameras = [*sorted(folder.glob("mav0/cam*")), *sorted(folder.glob("cam*")), folder.resolve()]
    cameras = [each for each in cameras if (each / "data.csv").is_file() and (each / "data").is_dir()]
    chosen = [each for each in cameras if not asked or each.name in asked.split("/")]
    if cameras and not chosen:
        raise InputError(f"{folder} has no camera {asked}: choose from {', '.join(each.name for each in cameras)}")
    return next(iter(chosen), None)


def open_euroc(camera: Path, settings: Settings, pose_file: Path | None = None) -> Recording:
    """`pose_file` holds the body's poses, in place of the ground truth."""
    timed = _listed_images(camera)
    clock, shift_ns = (Clock.NAMED, 0) if timed[0][0] else (Clock.ELAPSED, START_NS)
    description = camera / "sensor.yaml"
    is_needed = description.is_file() and not (settings.calibration or settings.hfov)
    calibration = read_calibration(str(description)) if is_needed else None
    recording = open_timed_images([(at + shift_ns, path) for at, path in timed], clock, calibration)

    sensor = next((each for name in _POSE_SENSORS if (each := camera.parent / name / "data.csv").is_file()), None)
    if (path := pose_file or sensor) is None:
        return recording
    if (body_from_camera := _mount(camera)) is None:
        _log.warning("not taking poses from %s: give the camera's mount as `T_BS` in %s", path, description)
        return recording
    body_from_sensor = None if pose_file else _mount(path.parent)
    sensor_from_camera = body_from_camera if body_from_sensor is None else invert(body_from_sensor) @ body_from_camera
    file = read_poses(path)
    meaning = "the body that carries the camera at `T_BS`"
    return with_poses(recording, Trajectory(file.stamps_ns, file.poses @ sensor_from_camera, meaning=meaning), path)


def _listed_images(camera: Path) -> list[tuple[int, Path]]:
    path, timed = camera / "data.csv", []
    for number, fields in rows_of(path):
        if fields[0].isdecimal() and len(fields) > 1 and int(fields[0]) < 2**63:
            timed.append((int(fields[0]), camera / "data" / fields[1]))
        elif is_number(fields[0]):
            raise InputError(f"line {number} of {path} is not NANOSECONDS,FILE: correct it, with all the digits")
    if not timed:
        raise InputError(f"{path} lists no image: write NANOSECONDS,FILE on each line")
    return sorted(timed)


def _mount(sensor: Path) -> np.ndarray | None:
    """body_from_sensor."""
    path = sensor / "sensor.yaml"
    entry = parse_yaml(read_text(path), path).get("T_BS") if path.is_file() else None
    if entry is None:
        return None
    try:
        matrix = np.array(entry["data"] if isinstance(entry, dict) else entry, float).reshape(4, 4)
        # Some are rounded too far to be a rotation.
        return rigid(Rotation.from_matrix(matrix[:3, :3]).as_matrix(), matrix[:3, 3])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"`T_BS` in {path} is no pose: give the 16 numbers of a 4×4 matrix") from error
