"""What perception says of one frame."""

from dataclasses import dataclass, field

import numpy as np

from fov_extrapolation_ros.geometry.ground import Ground
from fov_extrapolation_ros.memory.scene import Observation, Scene
from fov_extrapolation_ros.memory.tracks import Track

NO_SCALE = (
    "the scale is not known, so depth and the grid are unknown: "
    "drive a little with odometry, or publish the camera's mount on TF, or set `camera_height`"
)


@dataclass(frozen=True)
class Percept:
    observation: Observation
    typical_depth_m: float  # the scene's median, by which lengths are judged
    previous_scene: Scene | None = None  # None for the first frame after a start or a reset
    from_previous: np.ndarray = field(default_factory=lambda: np.eye(4))
    basis: str = "nothing"  # of that motion: "odometry" or "images"
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))  # m/s, then rad/s, in the camera's frame
    is_usable: bool = True  # False for a blank or frozen picture, which must not be remembered
    scale_error: float = 0.0  # the part of the depth error that all pixels share
    tracks: tuple[Track, ...] = ()
    is_lost: bool = False  # the pose is a guess, so nothing remembered can be placed
    fault: str = ""  # of the camera or the odometry, in a sentence
    scale_source: str = "nothing"  # "odometry", "camera height" or "network"
    depth_time_ns: int = 0  # of the frame whose depth was worked out, and warped to this one; 0 for this frame
    evidence: np.ndarray | None = None  # uint8 `Support` of each depth, on the working grid
    ground: Ground | None = None
    pose_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    twist_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    findings: dict[int, str] = field(default_factory=dict)  # the mistakes of the robot's set-up, by their kind

    @property
    def warnings(self) -> list[str]:
        """For the diagnostics, and for `run`."""
        return [each for each in (self.fault, NO_SCALE if self.scale_source == "nothing" else "") if each]

    @property
    def turn_variance(self) -> float:
        """rad², of the pose about all three axes."""
        return float(np.trace(self.pose_covariance[3:, 3:]))
