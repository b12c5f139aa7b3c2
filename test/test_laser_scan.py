"""Nav2 clears all that a beam crosses, so `planner/scan` must cross only what the grid calls free."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from driving import SMALL_ROBOT, straight
from hypothesis import example, given
from hypothesis import strategies as st
from support import BUILD

from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.datasets.synthetic.render import render
from fov_extrapolation_ros.datasets.synthetic.solids import Solid
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import Ground
from fov_extrapolation_ros.labels import Label, Support
from fov_extrapolation_ros.mapping.grid import FREE, OCCUPIED, UNKNOWN, ranges_m
from fov_extrapolation_ros.memory.scene import Observation, Scene
from fov_extrapolation_ros.messages.planner import scan_message
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.planner import PlannerStage

STEPS, STEP_S = 6, 0.4
OWN_CELLS, MARGIN_CELLS = 2, 9


def driven(settings, height_m, pitch, hfov, ahead_m=0.0, speed=1.0):
    """On exact depth, towards a box a little to the left. `speed` is in quarters of the map over the whole drive."""
    camera, size_m = Camera.from_hfov(170, 128, hfov), settings.map_size
    route = straight(speed * size_m / 4 / (STEPS * STEP_S))
    drive = SyntheticDrive(0, camera, height_m, pitch, camera_ahead_m=ahead_m, route=route)
    box = Solid((0.5 * size_m, 0.06 * size_m, 1), (0.03 * size_m, 0.03 * size_m, 1), Label.WALL, (0.5, 0.5, 0.5))
    stage = PlannerStage(settings)
    for step in range(STEPS + 1):
        pose, time_ns = drive.pose_at(step * STEP_S), round(1e9 * (1 + step * STEP_S))
        truth = render([box], camera, pose.odom_from_camera, 0)
        error = np.full(camera.shape, 0.02, np.float32)
        scene = Scene(*map(torch.tensor, ((1 / truth.depth_m).clip(1 / 500), error, truth.labels, truth.moving)))
        percept = Percept(
            Observation(time_ns, "camera", time_ns, 0, camera, scene, pose.odom_from_camera, pose),
            typical_depth_m=size_m / 2,
            scale_source="odometry",
            evidence=np.full(camera.shape, Support.MEASURED, np.uint8),
            ground=Ground(-pose.base_from_camera[2, :3], height_m),
        )
        around = stage(percept)
    return around, stage(replace(percept, fault="the picture is dark"))


def along(grid, start, angle, first, last):
    """The cells on a stretch of a beam. Lengths count cells."""
    columns, rows = np.floor(start[:, None] + np.outer([np.cos(angle), np.sin(angle)], np.arange(first, last, 0.01)))
    is_inside = (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < len(grid))
    return np.where(is_inside, grid[(rows * is_inside).astype(int), (columns * is_inside).astype(int)], UNKNOWN)


def hold_to_grid(grid, start, angles, ranges, end):
    for angle, length in zip(angles[~np.isnan(ranges)], ranges[~np.isnan(ranges)], strict=True):
        cleared = min(length, end) - 1e-3
        assert (along(grid, start, angle, OWN_CELLS, cleared) == FREE).all()
        assert OCCUPIED not in along(grid, start, angle, 0, cleared)
        if np.isinf(length):
            assert FREE in along(grid, start, angle, 0, end)
        else:  # a beam may graze a corner, so its neighbourhood counts
            beyond = [along(grid, start, angle + turn, length, length + MARGIN_CELLS + 1) for turn in (-4e-3, 0, 4e-3)]
            assert OCCUPIED in np.concatenate(beyond)


def checked_scan(around):
    scan, base = scan_message(BUILD, around), around.frame.pose.odom_from_base
    angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges)) + np.arctan2(base[1, 0], base[0, 0])
    start = (base[:2, 3] - around.grid_corner[:2]) / around.cell_m
    hold_to_grid(around.grid, start, angles, scan.ranges / around.cell_m, scan.range_max / around.cell_m)
    return scan


@given(
    height_m=st.floats(0.1, 2.5),
    pitch=st.floats(-5, 40),
    hfov=st.floats(35, 120),
    ahead_m=st.floats(-0.5, 2),
    map_size=st.floats(2, 60),
    cells=st.integers(20, 200),
    lowest_m=st.floats(0.02, 0.5),
    speed=st.sampled_from([1.0, 0.3, 0.0]),
)
@example(height_m=0.8, pitch=0, hfov=70, ahead_m=0, map_size=8, cells=160, lowest_m=0.06, speed=1)
@example(height_m=1.65, pitch=0, hfov=47, ahead_m=1, map_size=8, cells=40, lowest_m=0.3, speed=1)
def test_no_beam_crosses_unknown_space(height_m, pitch, hfov, ahead_m, map_size, cells, lowest_m, speed):
    settings = Settings(map_size=map_size, cell_size=min(map_size / cells, 2), obstacle_min_height=lowest_m)
    around, blinded = driven(settings, height_m, pitch, hfov, ahead_m + 0.001, speed)
    checked_scan(around)
    assert not np.isinf(checked_scan(blinded).ranges).any()
    assert np.isnan(checked_scan(around.withdrawn()).ranges).all()


@pytest.mark.parametrize("seed", range(8))
def test_nor_does_one_in_any_grid_from_any_place(seed):
    random = np.random.default_rng(seed)
    grid = random.choice(np.int8([FREE, UNKNOWN, OCCUPIED]), (40, 40), p=[0.96, 0.02, 0.02])
    start, heading = random.uniform(-2, 42, 2) if seed % 2 else random.uniform(15, 25, 2), random.uniform(-3, 3)
    ranges = ranges_m(grid, 1.0, poses.from_rotation_vector([0, 0, heading], [*start, 0]), 15)
    hold_to_grid(grid, start, heading + np.linspace(-np.pi, np.pi, 360, endpoint=False), ranges, 15)
    assert seed % 2 or (np.isinf(ranges).any() and np.isfinite(ranges).any())


@pytest.mark.parametrize(
    ("settings", "mount"), [(Settings(), (1.65, 0, 70)), (Settings(**SMALL_ROBOT), (0.25, 5, 60))], ids=["car", "small"]
)
def test_a_robot_that_has_driven_onto_free_ground_gets_ranges_free_beams_and_unknown_ones(settings, mount):
    scan = checked_scan(driven(settings, *mount)[0])

    def beam(degrees):
        return scan.ranges[round((np.radians(degrees) - scan.angle_min) / scan.angle_increment)]

    box_m = 0.22 * settings.map_size / np.cos(np.radians(14))
    assert scan.header.frame_id == "base_link" and scan.angle_max == pytest.approx(np.pi - scan.angle_increment)
    assert box_m - 6 * settings.cell_size < beam(14) < box_m and beam(-8) == np.inf
    assert np.isnan([beam(90), beam(-179), beam(-60)]).all()


def test_a_camera_whose_ground_lies_beyond_the_map_says_so():
    assert "no ground near enough" in driven(Settings(map_size=8.0), 1.65, 0, 47)[0].warning
    assert not driven(Settings(), 1.65, 0, 47)[0].warning
