"""Dense triangulation: its definition, its compiled form, and the steps round it."""

import numpy as np
import pytest
import torch
from driving import NARROW, STREET, filmed, play
from hypothesis import given
from hypothesis import strategies as st

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.backends.kernels.operations import COMPILED
from fov_extrapolation_ros.backends.kernels.sweep import sweep as compiled
from fov_extrapolation_ros.geometry import poses
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.geometry.sampling import box_blur
from fov_extrapolation_ros.geometry.sweep import sweep
from fov_extrapolation_ros.perception import depth
from fov_extrapolation_ros.perception.evidence import Evidence, joined, measure, texture
from fov_extrapolation_ros.perception.fusion import Estimate, fit_pixels, fit_regions

OPS, STEPS = Operations(), torch.linspace(-2.5, 2.5, 12)


def arguments(seed, height, width):
    random, camera = np.random.default_rng(seed), Camera.from_hfov(width, height, 60)
    maps = torch.tensor(random.random((7, height, width), np.float32))
    motions = [poses.from_rotation_vector(random.normal(0, 0.02, 3), random.normal(0, 0.1, 3)) for _ in range(2)]
    textures = torch.stack([texture(OPS, each)[0] for each in box_blur(maps[:3], 1)])
    mappings = torch.tensor(mapping(camera, camera, np.stack(motions)))
    return [textures[0], textures[1:], mappings, maps[3:5] / maps[3:5].sum(0), maps[5] - 2, 0.1 + 0.3 * maps[6], STEPS]


@given(st.integers(0, 999), st.integers(8, 40), st.integers(8, 40))
def test_the_compiled_sweep_agrees_with_its_definition(seed, height, width):
    given = arguments(seed, height, width)
    # The kernel reads textures as bytes.
    for got, expected, tolerance in zip(compiled(*given), sweep(*given), (0.15, 0.3, 0.01), strict=True):
        assert (got - expected).abs().max() < tolerance and (got - expected).abs().mean() < tolerance / 6


@pytest.mark.parametrize("damage", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("form", [sweep, compiled])
def test_damaged_numbers_never_lead_outside_a_picture(form, damage):
    given = arguments(0, 24, 24)
    clean = form(*given)[2]
    given[4] = given[4].clone()
    given[4][-1, -1] = damage
    assert torch.allclose(form(*given)[2][:16, :16], clean[:16, :16], atol=1e-5)


def test_a_sweep_finds_the_true_depth_from_a_wrong_guess_and_nothing_without_parallax(device):
    before, after = (STREET.view_at(time_s) for time_s in (0.0, 0.2))
    earlier, own = (texture(OPS, to_planes(each.bgr, device).mean(0)) for each in (before, after))
    truth = -torch.tensor(after.depth_m.clip(max=500), device=device).log()
    step = STREET.pose_at(0.0).from_earlier(STREET.pose_at(0.2))

    def measured(view, motion):
        mappings, error_px = torch.tensor(mapping(NARROW, NARROW, motion), device=device), own.new_tensor([0.15])
        return measure(OPS, own, view[:1], mappings, error_px, truth + 0.4, torch.full_like(truth, 0.3), 24)[0]

    evidence = measured(earlier, step)
    sure = evidence.information > 100
    assert sure.float().mean() > 0.3 and (evidence.value - truth)[sure].abs().median() < 0.05
    assert measured(own, np.eye(4)).information.max() < 1e-3


def test_the_prior_follows_the_evidence_region_by_region_and_a_plain_surface_its_bounds():
    truth = torch.linspace(-1, 0, 192).expand(128, -1)
    prior, information = (
        Estimate(torch.full_like(truth, -2.0), torch.full_like(truth, 0.2)),
        torch.full_like(truth, 400),
    )
    information[40:80, 70:120] = 0
    evidence = Evidence(truth.masked_fill(information == 0, 9), information)
    fitted = fit_pixels(OPS, fit_regions(OPS, prior, torch.tensor(1.0), evidence), evidence)
    assert (fitted.value - truth).abs().max() < 0.08
    assert 4 * fitted.variance[10, 10] < fitted.variance[60, 95] < 0.2


def test_evidence_adds_up_but_a_contradiction_is_not_averaged():
    agreed, contested = (Evidence(*joined(*torch.tensor([1.0, 100, newer, 100]))) for newer in (1.02, 3.0))
    assert (agreed.value.item(), agreed.information.item()) == pytest.approx((1.01, 200), rel=0.01)
    assert contested.value.item() > 2.9 and contested.information.item() < 110


def test_the_dense_steps_never_wait_for_their_device():
    """A tensor without data raises at any branch on its values."""

    def maps(*shape):
        return torch.empty(*shape, device="meta")

    one, size, half = maps(128, 170), (128, 170), (64, 85)
    picture, fine, coarse, variance, value, information, _ = depth._carry(
        OPS, maps(3, *size), one, one, maps(4, *size), maps(4, *size), maps(2, 3, 4)
    )
    views = maps(2, *size), maps(2, *half), maps(2, 2, 3, 4), maps(2)
    value, information, _ = depth._triangulate(OPS, fine, coarse, *views, one, variance, maps(()), value, information)
    assert depth._fuse(OPS, one, variance, maps(()), value, information, one).shape == (6, *size)
    assert depth._compare(OPS, picture, picture, one, maps(1, 3, 4)).shape == size


@given(st.integers(0, 999), st.integers(8, 40), st.integers(8, 40))
def test_the_compiled_operations_agree_with_their_definitions(seed, height, width):
    _, maps, mappings, _, guess, _, _ = arguments(seed, height, width)
    for name, inputs in [
        ("box_blur", (maps, 1 + seed % 7)),
        ("reduced", (maps, 2 + seed % 3)),
        ("pointwise", (joined, maps[0], guess.exp(), maps[1], torch.tensor(0.3))),
        ("project", (guess.exp() * (1 + seed % 2 * 50), mappings)),  # so near that some points are passed
    ]:
        torch.testing.assert_close(*(getattr(each, name)(*inputs) for each in (COMPILED, OPS)), atol=1e-4, rtol=1e-3)


def test_compiled_and_eager_steps_give_the_same_depth():
    compiled, eager = (
        play(filmed(STREET, 0.3), backend=each)[-1].percept.observation.scene for each in ("auto", "eager")
    )
    for name in ("inverse_depth", "depth_error"):
        assert (getattr(compiled, name) / getattr(eager, name)).log().abs().quantile(0.8) < 0.03
