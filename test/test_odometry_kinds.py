"""Odometry with z down, or with only a twist, gives what ordinary odometry gives."""

import numpy as np
import pytest
from support import BUILD, camera_records, command, frames_of, read_bag, write_bag

from fov_extrapolation_ros.geometry.poses import from_rotation_vector, from_twist, invert, rigid, to_twist
from fov_extrapolation_ros.inputs.frames import RobotPose
from fov_extrapolation_ros.inputs.odometry import Reckoning, with_z_up
from fov_extrapolation_ros.mapping.grid import FREE

NED, FRD, SAME = rigid([[0, 1, 0], [1, 0, 0], [0, 0, -1]]), rigid(np.diag([1, -1, -1])), np.eye(4)
TURNING = range(100, 112)


def odometry(stamp_ns, pose, velocity=(0,) * 6, frames=("odom", "base_link")):
    return BUILD.odometry(BUILD.header(stamp_ns, frames[0]), frames[1], pose, np.array(velocity, float))


def outputs(folder, records, base="base_link", turn=SAME):
    frames = frames_of(TURNING)
    mount = BUILD.tf(BUILD.link(frames[0].stamp_ns, base, frames[0].frame_id, turn @ frames[0].pose.base_from_camera))
    folder.mkdir()
    odometries = (("/odom", raw.stamp_ns, message) for raw, message in zip(frames, records, strict=True))
    bag = write_bag(folder / "in", [("/tf_static", 1, mount), *camera_records(frames), *odometries])
    assert not command("run", bag, "--output", folder / "out", "--topics", "odometry", "planner/grid", "--crop", 0.5)
    messages = read_bag(folder / "out")
    first, last = (messages["/fov/odometry"][n].pose.pose.position for n in (0, -1))
    return np.array([last.x - first.x, last.y - first.y, last.z - first.z]), messages["/fov/planner/grid"][-1]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    records = (odometry(raw.stamp_ns, raw.pose.odom_from_base) for raw in frames_of(TURNING))
    return outputs(tmp_path_factory.mktemp("odometry") / "plain", records)


def test_an_autopilots_axes_give_the_same_path_and_free_space(tmp_path, plain):
    names = "odom", "base_link_frd"
    records = (odometry(raw.stamp_ns, NED @ raw.pose.odom_from_base @ FRD, frames=names) for raw in frames_of(TURNING))
    travel_m, grid = outputs(tmp_path / "ned", records, names[1], FRD)
    assert travel_m == pytest.approx(plain[0], abs=0.02) and grid.header.frame_id == "fov_odom"
    assert (grid.data == FREE).sum() == pytest.approx((plain[1].data == FREE).sum(), rel=0.1) and FREE in grid.data


def test_a_twist_alone_gives_the_same_distance_and_free_space(tmp_path, plain):
    frames = frames_of(range(TURNING.start - 1, TURNING.stop + 1))
    twists = (
        5 * to_twist(invert(a.pose.odom_from_base) @ b.pose.odom_from_base)
        for a, b in zip(frames, frames[2:], strict=False)
    )
    records = (odometry(raw.stamp_ns, SAME, np.roll(twist, 3)) for raw, twist in zip(frames[1:], twists, strict=False))
    travel_m, grid = outputs(tmp_path / "twist", records)
    assert np.linalg.norm(travel_m) == pytest.approx(np.linalg.norm(plain[0]), rel=0.03)
    assert grid.header.frame_id == "fov_odom" and (grid.data == FREE).sum() > 0.7 * (plain[1].data == FREE).sum()


def test_a_twist_is_not_added_up_once_there_has_been_a_pose():
    reckoning, ahead = Reckoning(), rigid(np.eye(3), [1, 0, 0])
    poses = [
        reckoning(odometry(n * 10**8, pose, (9, 0, 0, 0, 0, 0)), n * 10**8)
        for n, pose in enumerate((SAME, ahead, SAME), 50)
    ]
    assert np.array_equal(poses, (SAME, ahead, SAME)) and not reckoning.integrates


@pytest.mark.parametrize(
    ("odom", "base", "world_turn", "base_turn"),
    [("odom_ned", "base_link", NED, FRD), ("map_ned", "base_link", NED, SAME), ("odom", "frd", SAME, FRD),
     ("odom", "uav/base_link_frd", NED, FRD), ("odom", "base_link", NED, FRD), ("odom", "turned_base", SAME, SAME)],
)  # fmt: skip
def test_the_axes_are_told_by_the_names_or_by_the_mount(odom, base, world_turn, base_turn):
    true = frames_of([105])[0].pose
    given = RobotPose(odom, base, world_turn @ true.odom_from_base @ base_turn, base_turn @ true.base_from_camera)
    upright = with_z_up(given)
    assert upright.odom_from_base == pytest.approx(true.odom_from_base)
    assert upright.base_from_camera == pytest.approx(true.base_from_camera)


def test_a_camera_that_is_mounted_upside_down_is_no_sign_of_other_axes():
    true = frames_of([105])[0].pose
    mount = true.base_from_camera @ from_rotation_vector([0, 0, np.pi])
    assert not with_z_up(RobotPose("odom", "base_link", true.odom_from_base, mount)).is_derived


def test_a_steady_twist_leads_along_an_arc():
    pose = from_twist(twist := np.array([0, 0, 0.3, 0.6, 0, 0]))
    assert pose[:2, 3] == pytest.approx([2 * np.sin(0.3), 2 - 2 * np.cos(0.3)], abs=1e-3)
    assert to_twist(pose) == pytest.approx(twist, abs=1e-3)
