"""A camera's poses over a whole recording."""

from dataclasses import dataclass

import numpy as np

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, invert
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.transforms import LONGEST_GAP_NS, PoseTrack
from fov_extrapolation_ros.recordings.pose_file import PoseFile

SAME_MOMENT_NS = 20_000_000
_ALIGNED = 0.7  # the cosine between two axes


def camera_pose(world_from_camera: np.ndarray, is_upright: bool = True) -> RobotPose:
    """`base_link` is the camera, with a body's axes. Unless `is_upright`, its tilt is only assumed."""
    return RobotPose("odom", "base_link", world_from_camera @ invert(BODY_FROM_OPTICAL), BODY_FROM_OPTICAL, is_upright)


@dataclass(frozen=True)
class Trajectory:
    stamps_ns: np.ndarray  # rising
    world_from_camera: np.ndarray  # (N, 4, 4), with z up; NaN where there is none
    is_upright: bool = True
    meaning: str = "the camera's optical frame, with z up"

    def at(self, stamp_ns: int, farthest_ns: int = LONGEST_GAP_NS) -> RobotPose | None:
        after, track = int(np.searchsorted(self.stamps_ns, stamp_ns)), PoseTrack()
        for n in range(max(after - 1, 0), min(after + 1, len(self.stamps_ns))):
            if abs(self.stamps_ns[n] - stamp_ns) <= farthest_ns and np.isfinite(self.world_from_camera[n]).all():
                track.add(int(self.stamps_ns[n]), self.world_from_camera[n])
        pose = track.at(stamp_ns, SAME_MOMENT_NS)
        return None if pose is None else camera_pose(pose, self.is_upright)


def trajectory_of(file: PoseFile) -> Trajectory:
    """Tools write three conventions in the same columns. They differ in which axis stays vertical."""
    known = file.poses[np.isfinite(file.poses[:, 0, 0])]
    _, keeps_y, keeps_z = np.diagonal(known.mean(0))[:3] > _ALIGNED
    # Travel along each of the world's axes, and turning about the other two.
    along_x, along_y, along_z = np.linalg.norm(known[:, :3].std(0), axis=1)
    is_z_level = along_z > max(along_y, 0.3 * along_x)
    if file.axes == "body" or (not file.axes and keeps_z and not (keeps_y and is_z_level)):
        meaning = "a body with x forward and z up, on which a forward camera is assumed"
        return Trajectory(file.stamps_ns, file.poses @ BODY_FROM_OPTICAL, False, meaning)
    if keeps_y and (keeps_z or is_z_level):
        meaning = "the camera's optical frame, with y down as visual SLAM has it"
        return Trajectory(file.stamps_ns, BODY_FROM_OPTICAL @ file.poses, False, meaning)
    return Trajectory(file.stamps_ns, file.poses)
