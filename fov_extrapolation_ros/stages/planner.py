"""The planner's stage: obstacles and free space all round the robot, from observed depth alone."""

from dataclasses import dataclass, replace

import numpy as np

from fov_extrapolation_ros.geometry.ground import Ground, rays_of
from fov_extrapolation_ros.geometry.poses import flattened, invert, rigid
from fov_extrapolation_ros.mapping.camera_map import CameraMap
from fov_extrapolation_ros.mapping.grid import FREE, UNKNOWN, Grid, footprint, ranges_m
from fov_extrapolation_ros.mapping.points import Points
from fov_extrapolation_ros.mapping.scan import reach_m
from fov_extrapolation_ros.memory.scene import Observation, working
from fov_extrapolation_ros.memory.tracks import Track
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.recovery import on_error

_IDS_PER_CAMERA = 2**24
NO_FREE_SPACE = "there is no free space in the grid"
_NO_GROUND = "no ground has been measured yet"
_TOO_FAR = (
    "the camera sees no ground near enough to be free: tilt it down, or raise `map_size` and `obstacle_min_height`"
)


@dataclass(frozen=True)
class Surroundings:
    frame: Observation
    grid_frame: str
    grid_corner: np.ndarray  # (3,) in that frame, along whose axes the grid lies
    cell_m: float
    grid: np.ndarray  # int8, rows along y
    tracks: tuple[Track, ...]  # in the grid's frame
    cloud_frame: str
    points: Points  # one for each occupied cell, in the cloud's frame
    scan_frame: str
    grid_from_scan: np.ndarray  # whose origin is the grid's corner
    scan_range_m: float
    warnings: tuple[str, ...]  # why the camera adds nothing to the map, if it does not; causes come before effects

    @property
    def warning(self) -> str:
        return next(iter(self.warnings), "")

    @property
    def obstacles(self) -> np.ndarray:
        return self.points.xyz

    @property
    def ranges_m(self) -> np.ndarray:
        return ranges_m(self.grid, self.cell_m, self.grid_from_scan, self.scan_range_m)

    def withdrawn(self) -> "Surroundings":
        return replace(self, grid=np.full_like(self.grid, UNKNOWN), points=Points.none(), tracks=())


def level_from_camera(seen: Observation) -> np.ndarray:
    """A frame at the camera with z up, for a scan where the robot has no base frame."""
    return Ground(-_placed(seen)[2, :3], 0.0).level_from_camera


class PlannerStage:
    """Each camera keeps its own map. They are laid into the robot's frames anew for each image."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cameras: dict[str, CameraMap] = {}
        self._numbers: dict[str, int] = {}

    def forget(self, camera: str) -> None:
        self._cameras.pop(camera, None)

    def __call__(self, percept: Percept, camera: str = "") -> Surroundings:
        """`camera` is any name that tells the robot's cameras apart."""
        with on_error(self._cameras.clear):
            return self._mapped(percept, camera)

    def _mapped(self, percept: Percept, camera: str) -> Surroundings:
        own, seen, settings = self._cameras.get(camera), percept.observation, self._settings
        if own is None or not own.continues_with(percept):
            own = self._cameras[camera] = CameraMap(settings, percept)
        others = [each for each in self._cameras.values() if each is not own and self._is_comparable(each, seen)]
        if scan := own.update(percept):
            for other in (each for each in others if each.world_from_level is not None):
                other.map.withdraw_unexplained(scan, invert(_fixed_from_map(other)) @ _fixed_from_level(own))

        cells, pose = round(settings.map_size / settings.cell_size), seen.pose
        corner = _placed(seen)[:3, 3] - [0, 0, percept.ground.height_m if percept.ground else 0]
        corner[:2] = (np.floor(corner[:2] / settings.cell_size) - cells // 2) * settings.cell_size
        grid, grid_from_fixed, tracks = Grid(cells, settings.cell_size), rigid(np.eye(3), -corner), []
        for name, each in self._cameras.items():
            if each is own or each in others:
                first_id = _IDS_PER_CAMERA * self._numbers.setdefault(name, len(self._numbers))
                laid = self._lay(each, grid, grid_from_fixed, seen.time_ns)
                tracks += [replace(track, id=first_id + track.id, position=track.position + corner) for track in laid]
        values, points = grid.finished()

        farthest_m = min(settings.map_size / 2, reach_m(working(seen.camera), settings))
        warnings = *percept.warnings, _ground_warning(percept, farthest_m), "" if FREE in values else NO_FREE_SPACE
        grid_from_camera = _level_placement(own, grid_from_fixed)
        if pose and pose.mount_is_known and pose.base_frame != seen.frame_id:
            cloud_frame = scan_frame = pose.base_frame
            cloud_from_camera = scan_from_camera = pose.base_from_camera
        else:
            cloud_frame, cloud_from_camera = seen.frame_id, np.eye(4)
            scan_frame, scan_from_camera = f"{settings.world_frame}_level", level_from_camera(seen)
        return Surroundings(
            frame=seen,
            grid_frame=pose.odom_frame if pose else settings.world_frame,
            grid_corner=corner,
            cell_m=settings.cell_size,
            grid=values,
            tracks=tuple(tracks),
            cloud_frame=cloud_frame,
            points=points.moved(cloud_from_camera @ invert(grid_from_camera)),
            scan_frame=scan_frame,
            grid_from_scan=grid_from_camera @ invert(scan_from_camera),
            scan_range_m=0.9 * farthest_m,
            warnings=tuple(filter(None, warnings)),
        )

    def _is_comparable(self, camera: CameraMap, seen: Observation) -> bool:
        """Only the robot's odometry relates two cameras."""
        other = camera.percept.observation
        is_fresh = abs(other.time_ns - seen.time_ns) < self._settings.map_timeout * 1e9
        return bool(is_fresh and other.pose and seen.pose and other.pose.odom_frame == seen.pose.odom_frame)

    def _lay(self, camera: CameraMap, grid: Grid, grid_from_fixed: np.ndarray, time_ns: int) -> list[Track]:
        """Returns the camera's tracks, measured from the grid's corner."""
        seen = camera.percept.observation
        if camera.world_from_level is None or camera.percept.is_lost:
            return []
        grid_from_world = _level_placement(camera, grid_from_fixed) @ invert(seen.world_from_camera)
        grid_from_map = grid_from_world @ camera.world_from_map
        grid.free |= camera.map.free_cells(invert(grid_from_map), len(grid.free), time_ns / 1e9)
        grid.occupy(camera.map.obstacles().moved(grid_from_map))
        grid.suspect(camera.map.suspects().moved(grid_from_map))
        tracks = [track.moved(grid_from_world, (time_ns - seen.time_ns) / 1e9) for track in camera.percept.tracks]
        for track in tracks:
            grid.occupy(footprint(track, self._settings.cell_size))
            grid.suspect_around(track)
        return tracks


def _placed(seen: Observation) -> np.ndarray:
    return seen.pose.odom_from_camera if seen.pose else seen.world_from_camera


def _level_placement(camera: CameraMap, grid_from_fixed: np.ndarray) -> np.ndarray:
    """`grid_from_camera`, such that the ground lies flat in the grid and the camera stands where the odometry says."""
    seen = camera.percept.observation
    if camera.world_from_level is None:
        return np.asarray(grid_from_fixed @ _placed(seen))
    on_ground = invert(camera.world_from_level) @ seen.world_from_camera
    return np.asarray(flattened(grid_from_fixed @ _placed(seen) @ invert(on_ground)) @ on_ground)


def _fixed_from_level(camera: CameraMap) -> np.ndarray:
    seen = camera.percept.observation
    return flattened(_placed(seen) @ invert(seen.world_from_camera) @ camera.world_from_level)


def _fixed_from_map(camera: CameraMap) -> np.ndarray:
    return np.asarray(_fixed_from_level(camera) @ invert(camera.map_from_level))


def _ground_warning(percept: Percept, farthest_m: float) -> str:
    ground = percept.ground
    if ground is None:
        return _NO_GROUND
    rays = rays_of(working(percept.observation.camera))[:, ::-8, ::-8].reshape(3, -1)
    steepest = (ground.down @ rays / np.linalg.norm(rays, axis=0)).max()
    if percept.scale_source != "nothing" and steepest < ground.height_m / np.hypot(ground.height_m, farthest_m):
        return _TOO_FAR
    return "" if ground.is_seen else _NO_GROUND
