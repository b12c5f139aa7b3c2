"""Seeded robots in rooms and streets: routes, mounts, sensors and the mistakes with which people set them up."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom
from fov_extrapolation_ros.datasets.synthetic.solids import crate, person
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import from_rotation_vector, interpolate, invert, to_rotation_vector
from fov_extrapolation_ros.inputs.calibration import Calibration
from fov_extrapolation_ros.inputs.frames import RawFrame, RobotPose
from fov_extrapolation_ros.settings import Settings

MISTAKES = ("none", "wheels", "none", "late", "none", "tilt", "lens", "units")
_SIZES = {"wheels": (0.2, 0.35), "late": (0.15, 0.5), "tilt": (3, 6), "lens": (0.14, 0.22), "units": (1.19, 1.19)}
_ODOMETRY_HZ, _LEAD_S = 50, 1.0
_SMALL_ROBOT = Settings(map_size=8.0, cell_size=0.05, obstacle_min_height=0.06, obstacle_max_height=0.6)


@dataclass(frozen=True)
class Situation:
    """Even seeds are rooms and odd ones streets. Each pair of seeds has the next of `MISTAKES`."""

    seed: int
    duration_s: float = 10.0

    @property
    def is_room(self) -> bool:
        return self.seed % 2 == 0

    @property
    def settings(self) -> Settings:
        return _SMALL_ROBOT if self.is_room else Settings()

    @property
    def mistake(self) -> str:
        return MISTAKES[self.seed // 2 % len(MISTAKES)]

    def size(self, mistake: str) -> float:
        """Seconds if `late`, degrees for `tilt`, and else the logarithm of a factor. 0 for another mistake."""
        random = np.random.default_rng([self.seed, 1])
        return float(random.choice([-1, 1, 1]) * random.uniform(*_SIZES[mistake])) * (mistake == self.mistake)

    @cached_property
    def drive(self) -> SyntheticDrive:
        random = np.random.default_rng([self.seed, 2])
        ranges = ((55, 0.3, 0), (90, 1.0, 15)) if self.is_room else ((45, 1.3, 0), (75, 1.9, 4))
        hfov, height_m, pitch = random.uniform(*ranges).tolist()
        camera, rate_hz = Camera.from_hfov(288, 192, hfov), float(random.choice([8, 10, 10, 15]))
        drive = (SyntheticRoom if self.is_room else SyntheticDrive)(self.seed, camera, height_m, pitch, 0.0, rate_hz)
        unit_m, start_m = (1.0, random.uniform(1, 3.5)) if self.is_room else (8.0, random.uniform(20, 40))
        travelled_m = self._progress(random, start_m, unit_m * random.uniform(0.4, 0.7))
        sway_m, wave_m = unit_m * random.uniform(0.03, 0.08), unit_m * random.uniform(0.25, 0.45)

        def place(along_m: float, left_m: float = 0.0) -> tuple[float, float]:
            x, y, heading = drive.along(along_m)
            left_m += sway_m * math.sin(along_m / wave_m)
            return x - left_m * math.sin(heading), y + left_m * math.cos(heading)

        def route(time_s: float) -> tuple[float, float, float]:
            (x, y), (next_x, next_y) = (place(travelled_m(time_s) + ahead_m) for ahead_m in (0, 1e-3))
            return x, y, math.atan2(next_y - y, next_x - x)

        end_m, side_m = max(map(travelled_m, np.arange(11.0))), random.uniform(0.25, 0.5) * math.sqrt(unit_m)
        things = crate(*place(end_m + unit_m), (side_m,) * 3), person(*place(end_m, -0.7 * math.sqrt(unit_m)))
        return replace(drive, route=route, added=things[: 1 + (random.random() < 0.5)])

    @staticmethod
    def _progress(random: np.random.Generator, start_m: float, speed_m_s: float) -> Callable[[float], float]:
        """Metres along the way. It drives on, stops or reverses once, near the end."""
        times_s, pause_s = np.arange(-_LEAD_S, 12, 0.01), random.uniform(5, 7.5)
        shares = np.interp(times_s - pause_s, (0, 0.8, 1.6, 2.4), (1, *[random.choice([1, 0, -0.5])] * 2, 1))
        metres = start_m + 0.01 * speed_m_s * np.cumsum(shares * (1 + 0.2 * np.sin(times_s + random.uniform(0, 6))))
        return lambda time_s: float(np.interp(time_s, times_s, metres))

    @cached_property
    def _odometry(self) -> list[np.ndarray]:
        """It is noisy, a little off, and slips for half a second in a quarter of the situations."""
        random = np.random.default_rng([self.seed, 3])
        times_s = np.arange(-_LEAD_S, 11, 1 / _ODOMETRY_HZ)
        true = [self.drive.pose_at(time_s).odom_from_base for time_s in times_s]
        logs = random.normal(0, 0.01, 2) + self.size("wheels") * np.array([1, 0.5]) + [self.size("units"), 0]
        (distance, turn), slip_s, poses = np.exp(logs), random.uniform(2, 34), true[:1]
        for time_s, before, after in zip(times_s, true, true[1:], strict=False):
            step, slip = invert(before) @ after, 1 + 0.8 * (0 < time_s - slip_s < 0.5)
            moves = bool(np.abs(step - np.eye(4)).max() > 1e-9)
            rotation = turn * to_rotation_vector(step) + [0, 0, moves * random.normal(0, 3e-4)]
            poses.append(
                poses[-1] @ from_rotation_vector(rotation, distance * slip * random.normal(1, 0.03) * step[:3, 3])
            )
        return poses

    def odom_from_base(self, time_s: float) -> np.ndarray:
        number = (time_s + _LEAD_S) * _ODOMETRY_HZ
        return interpolate(self._odometry[int(number)], self._odometry[int(number) + 1], number % 1)

    def frames(self) -> Iterator[tuple[float, RawFrame]]:
        """With the true time of each. Some are dropped."""
        drive, random = self.drive, np.random.default_rng([self.seed, 4])
        dropped, zoom = random.choice([0, 0, 0.15]), math.exp(self.size("lens"))
        lens = Calibration(replace(drive.camera, fx=zoom * drive.camera.fx, fy=zoom * drive.camera.fy))
        mount = drive.pose_at(0).base_from_camera @ from_rotation_vector([math.radians(self.size("tilt")), 0, 0])
        for time_s in np.arange(0, self.duration_s, 1 / drive.rate_hz).tolist():
            if random.random() >= dropped:
                bgr, stamp_s = drive.view_at(time_s).bgr, time_s + self.size("late")
                noisy = (bgr + random.normal(0, 1.5, bgr.shape)).clip(0, 255).astype(np.uint8)
                pose = RobotPose("odom", "base_footprint", self.odom_from_base(stamp_s), mount)
                yield time_s, RawFrame(round(1e9 * (100 + stamp_s)), "camera", noisy, lens, pose)
