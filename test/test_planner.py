"""The planner on the synthetic drive's exact depth."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from driving import cells
from support import BUILD, ROOT

from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.datasets.synthetic.render import render
from fov_extrapolation_ros.datasets.synthetic.solids import Solid, car
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import Ground
from fov_extrapolation_ros.labels import Label, Support
from fov_extrapolation_ros.mapping.grid import FREE, OCCUPIED, UNKNOWN
from fov_extrapolation_ros.memory.scene import Observation, Scene
from fov_extrapolation_ros.memory.tracks import Track
from fov_extrapolation_ros.messages.planner import POINT, cloud_message, grid_message
from fov_extrapolation_ros.perception.percept import Percept
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.planner import PlannerStage

NARROW = Camera.from_hfov(212, 128, 47)
GREY = (0.5, 0.5, 0.5)
PARKED = car(20, -5, True, GREY)
WALL = Solid((22, 4.5, 1.5), (14, 0.2, 1.5), Label.WALL, GREY)
BRANCH = Solid((16, -1.8, 3.5), (1, 1, 0.4), Label.VEGETATION, GREY)
MOUNTS = pytest.mark.parametrize(
    "drive", [SyntheticDrive(), SyntheticDrive(camera_height_m=0.3, pitch_degrees=8)], ids=["car", "low"]
)


def observe(drive, index, solids, time_s=None, error=0.04):
    pose, time_ns = drive.pose(index), round(1e9 * (index / 10 if time_s is None else time_s))
    truth = render([each.at(index / 10) for each in solids], NARROW, pose.odom_from_camera, 0)
    maps = (1 / truth.depth_m).clip(1 / 500), np.full(NARROW.shape, error, np.float32), truth.labels, truth.moving
    world_from_camera = poses.from_rotation_vector([0, 0, 0.5], [100, 50, 0]) @ pose.odom_from_camera
    return Percept(
        Observation(time_ns, "camera", time_ns, 0, NARROW, Scene(*map(torch.tensor, maps)), world_from_camera, pose),
        typical_depth_m=15.0,
        scale_source="odometry",
        evidence=np.where(truth.moving, Support.CONTRADICTED, Support.MEASURED).astype(np.uint8),
        ground=Ground(-pose.base_from_camera[2, :3], drive.camera_height_m),
    )


def changed(percept, **changes):
    return replace(percept, observation=replace(percept.observation, **changes))


def drive_through(drive, indices, solids):
    stage = PlannerStage(Settings())
    return stage, [stage(observe(drive, index, solids)) for index in indices][-1]


def in_odom(around):
    return around.obstacles @ around.frame.pose.odom_from_base[:3, :3].T + around.frame.pose.odom_from_base[:3, 3]


def distance_to(solids, points):
    return np.min(
        [np.linalg.norm((np.abs(points - each.centre) - each.half_size)[:, :2].clip(0), axis=1) for each in solids], 0
    )


@MOUNTS
def test_what_has_left_the_view_is_still_there_and_what_was_hidden_stays_unknown(drive):
    _, around = drive_through(drive, range(32), [*PARKED, WALL, BRANCH])
    assert (around.grid_frame, around.cloud_frame, around.grid.shape) == ("odom", "base_link", (200, 200))
    points = in_odom(around)
    assert distance_to([*PARKED, WALL], points).max() < 0.5  # so neither the branch nor the sky
    assert (distance_to(PARKED, points) < 0.5).sum() > 15 and set(around.points.labels) == {Label.CAR, Label.WALL}
    assert (cells(around, (17.7, 18.3), (-5.7, -4.3)) == OCCUPIED).any(1).mean() > 0.8
    assert (cells(around, (18, 22), (-5.9, -4.1)) != FREE).all()
    assert (cells(around, (14, 34), (5.2, 15)) == UNKNOWN).all()
    assert (cells(around, (14, 28), (-3, 1)) == FREE).mean() > 0.95


def test_a_post_is_marked_although_all_its_pixels_lie_at_an_edge():
    post = Solid((22, -5, 1.5), (0.05, 0.05, 1.5), Label.POLE, GREY)
    points = in_odom(drive_through(SyntheticDrive(), range(12), [post])[1])
    assert len(points) and distance_to([post], points).max() < 0.5


@MOUNTS
def test_a_crossing_car_is_an_obstacle_and_leaves_no_trail(drive):
    crossing, stage, seen = car(55, 62, False, GREY, speed=-8), PlannerStage(Settings()), []
    for index in range(70, 86):
        around = stage(observe(drive, index, crossing))
        assert (distance_to([each.at(index / 10) for each in crossing], in_odom(around)) < 0.5).all()
        seen.append(len(around.obstacles))
    assert max(seen) > 15


def test_marks_made_before_a_thing_had_a_track_fade_and_those_of_a_parked_car_stay():
    drive, stage = SyntheticDrive(route=lambda _: (0.0, 0.0, 0.0)), PlannerStage(Settings())
    crossing, parked = car(14, 1, False, GREY, speed=-6), car(17, 4, False, GREY)
    for index in range(10):
        seen = observe(drive, index, [*crossing, *parked])
        # Nothing is measured, so no mark is cleared by seeing through it.
        scene = replace(seen.observation.scene, moving=seen.observation.scene.moving & (index == 9))
        seen = changed(replace(seen, evidence=np.zeros_like(seen.evidence)), scene=scene)
        if index < 9:
            before = stage(seen)
    track = Track(
        1, Label.CAR, np.array([14, -4.4, 0]), np.array([0, -6, 0]), np.array([4.2, 1.8, 1.5]), np.eye(6) / 25, 0
    )
    world_from_odom = seen.observation.world_from_camera @ poses.invert(seen.observation.pose.odom_from_camera)
    after = stage(replace(seen, tracks=(track.moved(world_from_odom, 0),)))
    trail, stays = ((12, 15.2), (-1.5, 4)), ((15.6, 18), (2, 6))
    assert (cells(before, *trail) == OCCUPIED).sum() > 50 and (cells(after, *trail) == UNKNOWN).all()
    assert (cells(after, *stays) == OCCUPIED).sum() >= (cells(before, *stays) == OCCUPIED).sum() > 20


def test_free_space_ends_behind_a_moving_robots_base():
    drive, stage = SyntheticDrive(camera_ahead_m=2.0), PlannerStage(Settings())
    for index in range(20):
        around = stage(replace(observe(drive, index, []), velocity=np.array([0, 0, 7.5, 0, 0, 0])))
    x = around.frame.pose.odom_from_base[0, 3]
    assert (cells(around, (x + 0.3, x + 2), (-3, 0)) == FREE).all()
    assert (cells(around, (x - 9, x - 0.5), (-9, 9)) == UNKNOWN).all()


def test_free_space_out_of_view_lapses_and_obstacles_do_not():
    drive = SyntheticDrive()
    stage, before = drive_through(drive, range(32), PARKED)
    after = stage(observe(drive, 31, PARKED, time_s=6.5))
    assert (cells(before, (18, 26), (-3, 1)) == FREE).all() and (cells(after, (18, 26), (-3, 1)) == UNKNOWN).all()
    assert (cells(after, (33, 38), (-3, 0)) == FREE).all() and len(after.obstacles) == len(before.obstacles) > 0


def test_a_lost_pose_withdraws_the_map():
    stage, before = drive_through(SyntheticDrive(), range(32), PARKED)
    after = stage(changed(observe(SyntheticDrive(), 32, PARKED), since_ns=5))
    assert len(before.obstacles) and not len(after.obstacles) and (cells(after, (5, 28), (-10, 10)) == UNKNOWN).all()


def test_the_outputs_follow_the_odometry_when_it_jumps_away_from_the_refined_pose():
    drive, jump = SyntheticDrive(), poses.from_rotation_vector([0, 0, 1.0], [4e6, -7, 3])
    stage, _ = drive_through(drive, range(31), PARKED)
    seen = observe(drive, 31, PARKED)
    pose = seen.observation.pose
    around = stage(changed(seen, pose=replace(pose, odom_from_base=jump @ pose.odom_from_base)))
    rows, columns = np.nonzero(around.grid == OCCUPIED)
    marked = np.c_[columns + 0.5, rows + 0.5, 0 * rows] * around.cell_m + around.grid_corner
    assert len(marked) > 15 and distance_to(PARKED, (marked - jump[:3, 3]) @ jump[:3, :3]).max() < 0.5


def test_guessed_depth_makes_nothing_free_and_no_obstacle():
    around = PlannerStage(Settings())(observe(SyntheticDrive(), 10, PARKED, error=0.8))
    assert (around.grid == UNKNOWN).all() and not len(around.obstacles)


def test_ground_that_was_not_measured_is_not_free_however_sure_the_network_is():
    seen = observe(SyntheticDrive(), 10, PARKED)
    around = PlannerStage(Settings())(replace(seen, evidence=np.zeros_like(seen.evidence)))
    assert not (around.grid == FREE).any() and len(around.obstacles)


@pytest.mark.parametrize("support", [Support.NONE, Support.CONTRADICTED, Support.MEASURED])
def test_only_seeing_through_a_place_clears_its_mark(support):
    drive = SyntheticDrive()
    stage, before = drive_through(drive, range(5, 10), PARKED)
    for n in range(10):
        emptied = observe(drive, 9, [], time_s=1 + n / 10)
        after = stage(replace(emptied, evidence=np.full_like(emptied.evidence, support)))
    assert len(before.obstacles) > 15
    assert len(after.obstacles) == (0 if support is Support.MEASURED else len(before.obstacles))


def test_a_fast_camera_does_not_mark_sooner_than_a_slow_one():
    counts = []
    for rate_hz in (10, 60):
        stage, seen = PlannerStage(Settings()), observe(SyntheticDrive(), 2, PARKED, error=0.12)
        arounds = [stage(changed(seen, time_ns=round(n * 1e9 / rate_hz))) for n in range(rate_hz // 2 + 1)]
        counts.append(len(arounds[-1].obstacles))
    assert counts[0] == counts[1] > 0


def test_two_cameras_share_one_grid_and_one_that_fails_takes_only_its_own_share():
    front, stage = SyntheticDrive(route=lambda _: (30.0, 0.0, 0.0)), PlannerStage(Settings())
    rear = replace(front, route=lambda _: (30.0, 0.0, np.pi))
    stage(observe(rear, 0, PARKED), "rear")
    both, later = stage(observe(front, 1, PARKED), "front"), stage(observe(front, 20, PARKED), "front")
    assert (cells(both, (18, 21), (-1, 1)) == FREE).all() and (cells(both, (39, 44), (-1, 1)) == FREE).all()
    assert (cells(later, (18, 21), (-1, 1)) == UNKNOWN).all() and (cells(later, (39, 44), (-1, 1)) == FREE).all()


def test_one_cameras_doubt_ends_what_another_saw_free_before_and_not_what_it_sees_after():
    drive, stage = SyntheticDrive(route=lambda _: (30.0, 0.0, 0.0)), PlannerStage(Settings())
    askew = replace(drive, route=lambda _: (30.0, 0.0, 0.2))
    before, seen = stage(observe(askew, 0, []), "other"), observe(drive, 1, [])
    evidence = seen.evidence.copy()
    evidence[70:105, 85:127] = Support.CONTRADICTED
    after, again = stage(replace(seen, evidence=evidence)), stage(observe(askew, 2, []), "other")
    behind, beside = ((43, 47), (-0.5, 0.5)), ((43, 45), (6, 7))
    assert (cells(before, *behind) == FREE).all() and (cells(after, *behind) == UNKNOWN).all()
    assert (cells(after, *beside) == FREE).all() and (cells(again, *behind) == FREE).all()


@pytest.mark.parametrize("frames_late", [0, 1, 2])
def test_new_depth_is_scanned_and_warped_depth_is_not_whenever_the_planner_starts(frames_late):
    drive, stage = SyntheticDrive(route=lambda _: (0.0, 0.0, 0.0)), PlannerStage(Settings())
    new, warped = observe(drive, 0, car(14, 3, True, GREY)), observe(drive, 0, [])
    for n in range(frames_late, 30):
        seen = changed(warped if n % 3 else new, time_ns=(30 + n) * 10**9 // 30)
        around = stage(replace(seen, depth_time_ns=(30 + n - n % 3) * 10**9 // 30))
    assert len(around.obstacles) > 15


def test_the_docs_example_reads_the_messages():
    _, around = drive_through(SyntheticDrive(), range(32), PARKED)
    example = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/planning.md").read_text(), re.DOTALL)[1], example)
    grid, cloud = grid_message(BUILD, around), cloud_message(BUILD, around)
    assert (
        example["is_free"](grid, 20, -1)
        and not example["is_free"](grid, 20, -5)
        and not example["is_free"](grid, 999, 0)
    )
    assert example["nearest_obstacle_m"](cloud) == pytest.approx(np.hypot(*around.obstacles[:, :2].T).min(), abs=1e-4)
    assert example["nearest_obstacle_m"](cloud_message(BUILD, around.withdrawn())) == np.inf
    assert [(each.name, each.offset) for each in cloud.fields] == [
        (name, POINT.fields[name][1]) for name in POINT.names
    ]
