"""Each compiled kernel against the tensor function that defines it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fov_extrapolation_ros.backends.kernels import painting, resizing, stereo, warping
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.painting import develop, paint
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.geometry.splatting import splat
from fov_extrapolation_ros.geometry.stereo import refined_right_view, warp_rightward
from fov_extrapolation_ros.geometry.views import Cylinder, lens_of, rays_through, relative_poses
from fov_extrapolation_ros.geometry.warping import NO_SCORE, Channel, warp

seeds, sides = st.integers(0, 999), st.integers(8, 40)
FRAMES = 6


def noise(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def assert_same(kernel, definition, *arguments, tolerance=1e-3, share=1.0):
    """`share` of each output's values must agree: rounding can put a point on either side of a pixel's edge."""
    results = (each(*arguments) for each in (kernel, definition))
    for ours, theirs in zip(*(x if isinstance(x, tuple) else [x] for x in results), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert np.isclose(ours.double(), theirs.double(), tolerance, tolerance).mean() >= share


def rig(seed, height, width, is_cylinder):
    """The frames' poses and lenses, then those of two views."""
    random, camera = np.random.default_rng(seed), Camera.from_hfov(width, height, 60)
    places = [poses.from_rotation_vector(random.normal(0, 0.2, 3), random.normal(0, 0.3, 3)) for _ in range(FRAMES + 2)]
    frames = [Camera.from_hfov(width, height, hfov) for hfov in random.uniform(50, 70, FRAMES)]
    views = [Cylinder(4 * width, height, height / 2)] * 2 if is_cylinder else [camera, camera.mirrored()]
    lenses = torch.tensor(np.stack([lens_of(each) for each in frames + views]))
    return np.stack(places[:FRAMES]), lenses[:FRAMES], np.stack(places[FRAMES:]), lenses[FRAMES:]


def splat_arguments(seed, height, width, is_cylinder):
    frames, lenses, views, view_lenses = rig(seed, height, width, is_cylinder)
    depth = (0.4 + 0.4 * noise(seed, FRAMES, height, width)) * (noise(seed + 1, FRAMES, height, width) > 0.1)
    among, into = (torch.tensor(relative_poses(each, frames)) for each in (frames, views))
    return (
        depth,
        3 * noise(seed + 2, *depth.shape),
        lenses,
        among,
        into,
        view_lenses,
        (height // 2, width // 2),
        is_cylinder,
        0.15,
    )


def warp_arguments(seed, height, width, is_cylinder):
    frames, lenses, views, view_lenses = rig(seed, height, width, is_cylinder)
    maps, offsets = noise(seed, FRAMES, 7, height, width), noise(seed, FRAMES)
    maps[:, Channel.INVERSE_DEPTH], offsets[2] = 0.2 + 0.03 * maps[:, Channel.INVERSE_DEPTH], NO_SCORE
    surface, rays = 0.2 + 0.02 * noise(seed, 2, 12, 20), rays_through(view_lenses, (12, 20), is_cylinder)
    return surface, rays, torch.tensor(relative_poses(frames, views)).transpose(0, 1), lenses, maps, offsets, 0.45, 0.08


@given(seeds, sides, sides, st.booleans())
def test_splatting(seed, height, width, is_cylinder):
    assert_same(warping.splat, splat, *splat_arguments(seed, height, width, is_cylinder), tolerance=1e-4, share=0.97)


@given(seeds, sides, sides, st.booleans())
def test_warping(seed, height, width, is_cylinder):
    arguments = warp_arguments(seed, height, width, is_cylinder)
    assert_same(warping.warp, warp, *arguments, tolerance=3e-3, share=0.98)
    ours, theirs = (each(*arguments)[3].movedim(2, -1) for each in (warping.warp, warp))
    found = theirs[..., Channel.SCORE] > NO_SCORE
    agree = np.isclose(ours[found], theirs[found], 3e-3, 3e-3)
    assert ((~agree).sum(0) <= 0.05 * len(agree)).all()


@given(seeds, sides, sides, st.integers(8, 60), st.integers(10, 70))
def test_painting(seed, height, width, rows, columns):
    images, weights = list((255 * noise(seed, 3, height, width, 3)).byte()), noise(seed + 1, 2, 3, 8, 10)
    positions, gains = 1.2 * noise(seed, 2, 3, 2, 8, 10) - 0.1, 0.5 + noise(seed, 2, 3, 3)
    arguments = positions, weights * (weights > 0.9), gains, noise(seed, 2, 3, 8, 10), (rows, columns), *images
    assert_same(painting.paint, paint, *arguments, tolerance=3e-3)


@given(seeds, sides, st.floats(0.5, 4))
def test_developing(seed, side, zoom):
    canvas, residual = noise(seed, 2, 3, int(side * zoom), int(2 * side * zoom)), noise(seed, 2, 4, side, 2 * side)
    assert (painting.develop(canvas, residual).int() - develop(canvas, residual)).abs().max() <= 1


@given(seeds, sides, sides)
def test_the_stereo_warp(seed, height, width):
    image, disparity = noise(seed, 1, 3, height, width), 6 * noise(seed, 1, 1, height, width)
    assert_same(stereo.warp_rightward, warp_rightward, image, disparity, share=0.99)


@given(seeds, sides, sides, sides, sides)
def test_the_refined_stereo_view(seed, height, width, rows, columns):
    pixels, disparity = (255 * noise(seed, height, width, 3)).byte(), 6 * noise(seed, height, width)
    arguments = pixels, disparity, noise(seed, 5, rows, columns) - 0.5
    (ours, our_confidence), (theirs, confidence) = (
        f(*arguments) for f in (stereo.refined_right_view, refined_right_view)
    )
    assert ((ours.int() - theirs).abs() <= 1).float().mean() >= 0.99
    assert np.isclose(our_confidence, confidence, atol=1e-4).mean() >= 0.99


@given(seeds, sides, sides, sides, sides)
def test_resizing(seed, height, width, rows, columns):
    assert_same(resizing.resize, resize, noise(seed, 2, 3, height, width), (rows, columns), tolerance=1e-4)


@pytest.mark.parametrize("damage", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("compiled", [False, True])
def test_damaged_numbers_never_lead_outside_a_picture(damage, compiled):
    def run(kernel, definition, first, *rest):
        return (kernel if compiled else definition)(first.where(noise(0, *first.shape) < 0.5, damage), *rest)

    for is_cylinder in (False, True):
        assert not run(warping.splat, splat, *splat_arguments(0, 16, 16, is_cylinder)).isnan().any()
        positions, _, chosen, _ = run(warping.warp, warp, *warp_arguments(0, 16, 16, is_cylinder))
        assert positions.isfinite().all() and chosen.min() >= 0 and chosen.max() < FRAMES
    grey, ones = torch.full((16, 16, 3), 51, dtype=torch.uint8), torch.ones(2, 1, 4, 4)
    rest = ones, torch.ones(2, 1, 3), torch.zeros(2, 3, 4, 4), (16, 16), grey
    assert np.allclose(run(painting.paint, paint, torch.zeros(2, 1, 2, 4, 4), *rest), 0.2)
    shift = stereo.warp_rightward if compiled else warp_rightward
    assert (shift(torch.ones(1, 3, 16, 16), torch.full((1, 1, 16, 16), damage))[0] == 1).all()
    shift = stereo.refined_right_view if compiled else refined_right_view
    assert (shift(grey, torch.full((16, 16), damage), torch.zeros(5, 4, 4))[0] == 51).all()
