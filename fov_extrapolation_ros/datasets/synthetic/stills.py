"""Single views of random worlds from random cameras, which teach a network what no real data set of ours shows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fov_extrapolation_ros.datasets.synthetic import solids
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom
from fov_extrapolation_ros.datasets.synthetic.render import Truth, render
from fov_extrapolation_ros.datasets.synthetic.solids import Pattern, Solid, Texture, Thing
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.labels import Label

_ROOM_SHARE, _CAR_SHARE = 0.48, 0.26  # the rest are streets from other heights
_FIRST_SEED = 1000  # those below are left to the demo and the tests


def _log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _room(random: np.random.Generator, seed: int, camera: Camera) -> SyntheticDrive:
    x, y, heading = SyntheticRoom().along(random.uniform(0, 16))
    heading += random.uniform(-math.pi, math.pi) if random.random() < 0.6 else 0
    height_m = random.uniform(0.15, 1.8)
    pitch, roll = random.uniform(-8, 8 + 22 * height_m), random.normal(0, 5)
    return SyntheticRoom(seed, camera, height_m, pitch, roll, route=lambda _: (x, y, heading), traffic=False)


def _street(random: np.random.Generator, seed: int, camera: Camera, on_a_car: bool) -> SyntheticDrive:
    x, y, heading = SyntheticDrive().along(random.uniform(0, 100))
    if on_a_car:
        height_m, pitch, heading = random.uniform(1.4, 1.9), random.uniform(-3, 7), heading + random.normal(0, 0.1)
    else:
        height_m = _log_uniform(random, 0.15, 0.95) if random.random() < 0.5 else _log_uniform(random, 2.4, 6)
        pitch, heading = random.uniform(-4, 12 + 4 * height_m), heading + random.normal(0, 0.3)
    return SyntheticDrive(seed, camera, height_m, pitch, random.normal(0, 1), route=lambda _: (x, y, heading))


def _things(random: np.random.Generator, drive: SyntheticDrive, nearest_m: float, farthest_m: float) -> list[Thing]:
    """People, crates and walls in front of the camera."""
    pose, things = drive.pose(0).odom_from_camera, []
    for _ in range(random.integers(4)):
        ahead_m, side = _log_uniform(random, nearest_m, farthest_m), random.uniform(-0.5, 0.5)
        x, y = (
            pose[:2, 3] + ahead_m * (pose[:2, 2] + side * drive.camera.width / drive.camera.fx * pose[:2, 0])
        ).tolist()
        kind, look = random.random(), (solids.random_texture(random, 0.25), solids.random_colour(random, 0.1, 0.9))
        if kind < 0.5:
            things.append(solids.person(x, y, height_m=random.uniform(1.2, 2), seed=int(random.integers(2**31))))
        elif kind < 0.85:
            length, width, height = random.uniform(0.2, (0.6, 0.9, 1.3))
            things.append(solids.crate(x, y, (length, width, height), *look))
        else:
            size = (0.2, random.uniform(2, 12), random.uniform(1, 4))
            is_along_x = abs(pose[0, 2]) < abs(pose[1, 2])
            things.append(solids.crate(x, y, (size[1], size[0], size[2]) if is_along_x else size, *look))
    return things


def _papered(solid: Solid, random: np.random.Generator, share: float) -> Solid:
    if solid.texture and random.random() < (share / 2 if solid.label == Label.PERSON else share):
        return replace(solid, texture=Texture(Pattern.PHOTO, _log_uniform(random, 0.08, 0.6), 0.2))
    return solid


def draw_still(number: int, photos: Sequence[np.ndarray]) -> tuple[Camera, Truth, bool | None]:
    """Also whether it is a street seen from a car: None where something hides much of the road."""
    random, seed = np.random.default_rng([number, 2]), _FIRST_SEED + number
    camera, kind = Camera.from_hfov(352, 208, random.uniform(30, 100)), random.random()
    is_room, on_a_car = kind < _ROOM_SHARE, _ROOM_SHARE <= kind < _ROOM_SHARE + _CAR_SHARE
    drive = _room(random, seed, camera) if is_room else _street(random, seed, camera, on_a_car)
    drive = replace(drive, added=tuple(_things(random, drive, *((0.9, 5) if is_room else (1.2, 25)))))
    share, time_s = random.choice([0, 0.1, 0.4]), random.uniform(0, 10)
    world = [_papered(solid.at(time_s), random, share) for solid in drive.solids]
    truth = render(world, camera, drive.pose(0).odom_from_camera, seed, photos)
    road, hidden = np.mean(truth.labels == Label.ROAD), np.mean(truth.depth_m < 3)
    if not on_a_car or hidden > 0.7:
        return camera, truth, False
    return camera, truth, True if road > 0.04 and hidden < 0.4 else None
