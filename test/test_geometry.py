import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, view

from fov_extrapolation_ros.backends.devices import to_pixels, to_planes
from fov_extrapolation_ros.datasets.synthetic.drive import STOP, SyntheticDrive
from fov_extrapolation_ros.geometry import poses, sampling
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.ground import flat_world
from fov_extrapolation_ros.geometry.projection import reproject, rigid_flow
from fov_extrapolation_ros.geometry.splatting import splat, surface_of
from fov_extrapolation_ros.geometry.stereo import read_columns, view_from_the_right
from fov_extrapolation_ros.geometry.views import Cylinder, lens_of, projected, rays_through
from fov_extrapolation_ros.geometry.warping import SOURCES, Channel, warp
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.perception import two_view

CPU = torch.device("cpu")


def vectors(limit):
    return st.tuples(*[st.floats(-limit, limit)] * 3)


motions = st.builds(poses.from_rotation_vector, vectors(0.1), vectors(1.0))
cameras = st.builds(
    Camera,
    st.integers(16, 64),
    st.integers(16, 48),
    st.floats(40, 90),
    st.floats(40, 90),
    st.floats(5, 15),
    st.floats(5, 15),
)


def true_inverse_depth(index, device, drive=SMALL):
    return torch.tensor(1 / view(drive, index).depth_m, device=device).clamp(min=1e-3)


def reversed_warp(inverse_depth, source, target, motion):
    """From one frame: positions in it, whether they are valid, and the target's surface."""
    lens, view_lens, into, back = (
        torch.tensor(each, dtype=torch.float32, device=inverse_depth.device)
        for each in (
            lens_of(source)[None],
            lens_of(target)[None],
            motion[None, :, :3],
            np.linalg.inv(motion)[None, :, :3],
        )
    )
    coarse, is_cylinder = (target.height // 2, target.width // 2), isinstance(target, Cylinder)
    sums = splat(inverse_depth, 0 * inverse_depth, lens, 0 * into, into, view_lens, coarse, is_cylinder, 0.1)
    surface = sampling.resize(surface_of(sums, 1e-3), target.shape)
    maps = torch.zeros(SOURCES, 7, *source.shape, device=lens.device)
    maps[:, Channel.INVERSE_DEPTH], rays = inverse_depth, rays_through(view_lens, target.shape, is_cylinder)
    poses, lenses = back.expand(1, SOURCES, 3, 4), lens.expand(SOURCES, 4)
    positions, valid, _, _ = warp(surface, rays, poses, lenses, maps, lens.new_zeros(SOURCES), 0.5, 0.1)
    return positions[:, 0], valid[:, 0], surface


def true_motion(before, after):
    return SMALL.pose(after).from_earlier(SMALL.pose(before))


@given(motions, motions, st.floats(0, 1))
def test_interpolation_joins_its_ends_at_constant_speed(start, end, share):
    np.testing.assert_allclose(poses.interpolate(start, end, 0), start, atol=1e-9)
    np.testing.assert_allclose(poses.interpolate(start, end, 1), end, atol=1e-9)
    part, whole = poses.invert(start) @ poses.interpolate(start, end, share), poses.invert(start) @ end
    assert poses.angle_rad(part) == pytest.approx(share * poses.angle_rad(whole), abs=1e-7)
    assert poses.distance_m(part) == pytest.approx(share * poses.distance_m(whole), abs=1e-7)


@given(cameras, st.integers(8, 200), st.integers(8, 200), st.floats(1, 3))
def test_resizing_keeps_the_field_of_view_and_widening_the_centre(camera, width, height, scale):
    resized, wide = camera.resized(width, height), camera.widened(scale)
    assert (-0.5 - resized.cx) / resized.fx == pytest.approx((-0.5 - camera.cx) / camera.fx)
    assert (height - 0.5 - resized.cy) / resized.fy == pytest.approx((camera.height - 0.5 - camera.cy) / camera.fy)
    assert abs(wide.width - scale * camera.width) <= 1
    assert (wide.fx, wide.cx - wide.width / 2) == pytest.approx((camera.fx, camera.cx - camera.width / 2))


@given(cameras, motions, st.floats(3, 80))
def test_rigid_flow_is_the_papers_first_equation(camera, motion, depth):
    flow = rigid_flow(torch.full(camera.shape, 1 / depth), camera, motion).numpy()
    for u, v in ((0, 0), (camera.width - 1, 7), (9, camera.height - 1)):
        point = motion @ np.r_[depth * np.linalg.solve(camera.matrix, [u, v, 1]), 1]
        moved = camera.matrix @ point[:3] / point[2]
        np.testing.assert_allclose(flow[:, v, u], moved[:2] - [u, v], atol=2e-3)


def test_a_point_that_the_camera_has_passed_has_no_flow_and_no_position():
    camera, past = Camera.from_hfov(8, 8, 60), poses.rigid(np.eye(3), [0, 0, -3])
    assert rigid_flow(torch.ones(8, 8), camera, past).isnan().all()
    assert not sampling.inside(reproject(torch.ones(8, 8), camera, camera, past)[0]).any()


def test_the_nearest_point_leads_a_cell(device):
    lens, still = torch.tensor([[1, 1, 0.5, 0.5]], device=device), torch.eye(4, device=device)[None, None, :3]
    points = torch.tensor([[[0.1, 0.4, 0.2, 0.0]]], device=device)
    total, weight = splat(points, 0 * points, lens, still, still, lens, (1, 2), False, 0.1)[0]
    assert (total / weight).flatten().tolist() == pytest.approx([0.4, 0.2], rel=0.01)


@given(cameras, st.booleans())
def test_a_pixels_ray_is_projected_onto_that_pixel(camera, is_cylinder):
    camera = Cylinder(4 * camera.width, camera.height, camera.cy) if is_cylinder else camera.mirrored()
    lens = torch.tensor(lens_of(camera))
    positions, depth = projected(3 * rays_through(lens, camera.shape, is_cylinder), lens, is_cylinder)
    torch.testing.assert_close(positions, sampling.normalised(sampling.pixel_grid(camera.shape, CPU), camera.shape))
    torch.testing.assert_close(depth, torch.full_like(depth, 3))


def test_a_wall_that_was_ahead_lies_behind_on_the_cylinder_after_a_half_turn(device):
    wall, turned = torch.full((1, 64, 64), 0.25, device=device), poses.from_rotation_vector([0, math.pi, 0])
    _, valid, found = reversed_warp(wall, Camera.from_hfov(64, 64, 60), Cylinder(360, 40, 19.5), turned[None])
    assert valid[0, :, :28].all() and valid[0, :, -28:].all() and not valid[0, :, 31:-31].any()
    assert 1 / found[0, 20, 20].item() == pytest.approx(4 / math.cos(math.radians(20)), rel=0.02)


@pytest.mark.parametrize(("before", "after"), [(36, 41), (100, 112)], ids=["straight", "turn"])
def test_the_reversed_warp_rebuilds_the_true_wide_view(device, before, after):
    narrow, columns = SMALL.camera.padded(-120), slice(120, -120)
    source = true_inverse_depth(before, device)[None, :, columns]
    positions, valid, inverse_depth = reversed_warp(source, narrow, SMALL.camera, true_motion(before, after)[None])
    warped = to_pixels(sampling.sample(to_planes(view(SMALL, before).bgr[:, columns], device)[None], positions)[0])
    seen = valid[0].cpu().numpy()
    assert seen[:, :120].mean() + seen[:, -120:].mean() > 0.2
    assert np.abs(warped / 255 - view(SMALL, after).bgr / 255)[seen].mean() < 0.035
    assert (inverse_depth[0] / true_inverse_depth(after, device)).log().abs()[valid[0]].median() < 0.02


def test_what_a_near_wall_hid_is_not_valid(device):
    camera = Camera.from_hfov(128, 64, 60)
    inverse_depth = torch.full((1, 64, 128), 0.02, device=device)
    inverse_depth[..., 40:64] = 0.5
    _, valid, found = reversed_warp(inverse_depth, camera, camera, poses.rigid(np.eye(3), [-0.4, 0, 0])[None])
    # The wall moves 22 columns to the left and the background 1, which uncovers columns 42 to 62.
    assert valid[0, :, 22:38].all() and found[0, :, 22:38].min().item() == pytest.approx(0.5, rel=0.01)
    assert valid[0, :, 45:60].float().mean() < 0.15
    assert valid[0, :, 70:120].all()


@given(st.integers(0, 10**6), vectors(0.03), st.floats(0.3, 1.5))
def test_two_views_mend_a_rough_rotation_despite_outliers(seed, turn, step_m):
    random, truth = np.random.default_rng(seed), poses.from_rotation_vector(turn, [0, 0, -step_m])
    rays, inverse_depth = np.c_[random.uniform(-0.4, 0.4, (200, 2)), np.ones(200)], random.uniform(0.02, 0.2, 200)
    points = rays @ truth[:3, :3].T + inverse_depth[:, None] * truth[:3, 3]
    seen = points / points[:, 2:]
    seen[:, :2] += random.normal(0, 0.2 / 700, (200, 2))
    seen[:40, :2] += random.normal(0, 10 / 700, (40, 2))
    rough = poses.from_rotation_vector(np.radians([0.3, -0.4, 0.2])) @ truth
    prior = two_view.MotionPrior(rough, math.radians(0.3), 1e-3, 0.02)
    solved = two_view.adjust(rays, seen, np.full(200, 0.08), np.full(200, 0.1), np.ones(200), prior, 700)
    assert math.degrees(poses.angle_rad(solved.after_from_before @ poses.invert(truth))) < 0.05
    assert poses.distance_m(solved.after_from_before) == pytest.approx(step_m, rel=0.01)
    assert solved.inliers[40:].mean() > 0.95


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.integers(0, 999))
def test_filling_keeps_what_is_known_and_invents_no_extreme(height, width, share, seed):
    random = torch.Generator().manual_seed(seed)
    values = torch.rand(1, 1, height, width, generator=random)
    known = torch.rand(1, 1, height, width, generator=random) < share
    known[..., 0, 0] = True
    filled = sampling.fill_holes(values.where(known, 99.0), known.float())
    assert torch.allclose(filled[known], values[known])
    assert values[known].min() - 1e-5 <= filled.min() and filled.max() <= values[known].max() + 1e-5


@pytest.mark.parametrize(("height_m", "pitch"), [(1.65, 0), (0.3, 12)])
def test_the_flat_world_is_the_true_road(height_m, pitch):
    drive = SyntheticDrive(camera=SMALL.camera, camera_height_m=height_m, pitch_degrees=pitch)
    truth = drive.view(0)
    road = (truth.labels == Label.ROAD) & (truth.depth_m < 10 * height_m)
    np.testing.assert_allclose(
        1 / flat_world(drive.camera, height_m, pitch, CPU).numpy()[road], truth.depth_m[road], 1e-3
    )


def test_true_disparity_gives_the_true_right_view(device):
    columns, _, seen = view_from_the_right(SMALL.camera.fx * 0.54 * true_inverse_depth(20, device)[None, None])
    right = to_pixels(read_columns(to_planes(view(SMALL, 20).bgr, device)[None], columns)[0])
    error, seen = np.abs(right / 255 - SMALL.view(20, right_m=0.54).bgr / 255).mean(2), seen[0, 0].cpu().numpy()
    assert error[seen].mean() < 0.012 < error[~seen].mean() / 4
    assert 0.02 < (~seen).mean() < 0.15


def test_the_synthetic_drive_stops_turns_has_traffic_and_follows_its_seed():
    assert np.array_equal(
        SMALL.pose(STOP.start + 1).odom_from_base.round(9), SMALL.pose(STOP.stop).odom_from_base.round(9)
    )
    assert math.degrees(poses.angle_rad(true_motion(0, 149))) == pytest.approx(90)
    assert view(SMALL, 77).moving.mean() > 0.02
    assert np.array_equal(SyntheticDrive(0, SMALL.camera).view(5).bgr, view(SMALL, 5).bgr)
    assert not np.array_equal(SyntheticDrive(1, SMALL.camera).view(5).bgr, view(SMALL, 5).bgr)


def test_a_camera_made_of_numpy_scalars_keeps_float32_maps_float32():
    camera = Camera(*np.array([64, 48]), *np.array([50.0, 50.0, 31.5, 23.5]))
    assert (np.ones(2, np.float32) * camera.fx * camera.width).dtype == np.float32


def test_a_mirrored_camera_has_the_same_field_of_view():
    camera = Camera.from_hfov(np.int64(100), 300, 40)
    assert camera.mirrored().least_field_rad == camera.least_field_rad == pytest.approx(np.radians(40))
    assert type(camera.width) is int and type(camera.fx) is float
