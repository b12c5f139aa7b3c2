"""What one camera has found round the robot."""

import math

import numpy as np

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.geometry.poses import flattened, invert
from fov_extrapolation_ros.mapping.rolling_map import RollingMap
from fov_extrapolation_ros.mapping.scan import Maps, Scan
from fov_extrapolation_ros.memory.scene import working
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.perception.scale import KNOWN_SCALE_ERROR
from fov_extrapolation_ros.settings import Settings


class CameraMap:
    """The map lies flat and follows the refined pose, so a slope or a drift of that pose does not tilt it."""

    def __init__(self, settings: Settings, first: Percept) -> None:
        self._settings, self.percept, self.map = settings, first, RollingMap(settings)
        self.map_from_level, self._scanned_s = np.eye(4), -math.inf
        self.world_from_level: np.ndarray | None = None  # None until the ground is known

    def continues_with(self, percept: Percept) -> bool:
        before, seen = self.percept.observation, percept.observation
        return seen.since_ns == before.since_ns and seen.time_ns >= before.time_ns

    @property
    def world_from_map(self) -> np.ndarray:
        assert self.world_from_level is not None
        return np.asarray(self.world_from_level @ invert(self.map_from_level))

    def update(self, percept: Percept) -> Scan | None:
        """Depth is scanned once, however many frames it is warped to. Returns the scan if there was one."""
        self.percept, seen = percept, percept.observation
        has_scale = percept.scale_error < KNOWN_SCALE_ERROR
        if percept.fault or not has_scale:  # whatever is there now cannot be seen, or not placed
            self.map.forget_free_space()
        if percept.ground is None or not has_scale or percept.evidence is None:
            return None
        level_from_camera = percept.ground.level_from_camera
        world_from_level = seen.world_from_camera @ invert(level_from_camera)
        time_s = (percept.depth_time_ns or seen.time_ns) / 1e9
        if self.world_from_level is not None:
            self.map_from_level = self.map_from_level @ flattened(invert(self.world_from_level) @ world_from_level)
        self.world_from_level = world_from_level
        if percept.fault or time_s <= self._scanned_s:
            return None
        scene = seen.scene
        depth, error, labels, moving = map(
            to_array, (scene.inverse_depth, scene.depth_error, scene.labels, scene.moving)
        )
        maps = Maps(working(seen.camera), depth, error, labels, moving, percept.evidence)
        scan = Scan(maps, level_from_camera, self._settings)
        map_from_camera = self.map_from_level @ level_from_camera
        velocity = map_from_camera[:2, :3] @ percept.velocity[:3]
        passed = map_from_camera[:2, 3]
        if seen.pose and seen.pose.mount_is_known:
            passed = min(passed, (map_from_camera @ invert(seen.pose.base_from_camera))[:2, 3], key=velocity.dot)
        self.map.follow(map_from_camera[:2, 3], passed, velocity)
        self.map.update(scan, self.map_from_level, time_s, time_s - self._scanned_s)
        if percept.tracks:
            map_from_world = invert(self.world_from_map)
            self.map.forget_trails([track.moved(map_from_world, 0) for track in percept.tracks], time_s)
        self._scanned_s = time_s
        return scan
