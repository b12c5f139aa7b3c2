"""The wide view's network, its stated errors and the things that it draws, on exact depth and poses."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from render_support import MARGIN, ROOM, SIDES, STREET, cut_out, played, snapshots, truth_of, with_scenes
from support import psnr

from fov_extrapolation_ros.backends import backend
from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.synthetic.solids import car, person
from fov_extrapolation_ros.geometry.poses import from_rotation_vector
from fov_extrapolation_ros.geometry.sampling import dilate
from fov_extrapolation_ros.labels import UNKNOWN_LABEL, Label, Source, is_movable
from fov_extrapolation_ros.memory.tracks import Sprite, Track
from fov_extrapolation_ros.messages.points import wide_points
from fov_extrapolation_ros.networks.aggregator import AggregatorNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network
from fov_extrapolation_ros.rendering.self_check import SelfCheck
from fov_extrapolation_ros.rendering.slots import Slots, Steps
from fov_extrapolation_ros.rendering.synthesis import Synthesiser
from fov_extrapolation_ros.rendering.uncertainty import LEVELS, qualified
from fov_extrapolation_ros.rendering.wide import WideRenderer
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage

TIMES = np.arange(0, 2.4, 0.2)
FAST = Steps.on(backend.Backend(Settings(device="cpu")))


@pytest.fixture(scope="module")
def shots():
    return snapshots(STREET, TIMES)


@torch.no_grad()
def synthesised(shots, alter=lambda network: None):
    network = load_network(AggregatorNetwork, SHIPPED)
    alter(network)
    renderer = WideRenderer(FAST, Synthesiser(network))
    return [renderer(Slots.of(each, 12)) for each in shots][-1]


def picture_of(rendering):
    return rendering.picture[:, :3, :, :100]


def test_attention_over_frames_changes_the_weights_of_the_sources_and_makes_no_new_one(shots):
    with_it = synthesised(shots[-1:]).blend
    without = synthesised(shots[-1:], lambda network: network.architecture.update(frame_attention=False)).blend
    assert (with_it.weights - without.weights).abs().mean() > 0.003
    torch.testing.assert_close(with_it.weights.sum(1), with_it.remembered.float())
    assert not with_it.weights[~with_it.warped.is_source].any()


def test_gated_self_attention_reaches_the_picture(shots):
    def silence(network):
        for layer in network.generator.attend:
            layer.register_forward_hook(lambda _, inputs, output: 0 * output)

    assert (picture_of(synthesised(shots[-1:])) - picture_of(synthesised(shots[-1:], silence))).abs().mean() > 0.001


@pytest.mark.parametrize("step", [1, 3], ids=["every frame", "two of three dropped"])
def test_the_recurrence_brings_back_what_the_memory_has_lost(step):
    shots = snapshots(STREET, np.arange(0, 2.5, 0.1))
    # The keyframe that stays is the present frame itself, which shows nothing of the sides.
    last = replace(shots[-1], keyframes=(shots[-1].present,))
    truth = picture_of(synthesised(shots[-1:]))
    with_it, without = (picture_of(synthesised(each)) for each in ([*shots[-1 - 2 * step : -1 : step], last], [last]))
    assert (with_it - truth).abs().mean() < 0.8 * (without - truth).abs().mean()


def test_the_frames_between_runs_of_the_network_lose_little():
    times = np.arange(0, 2.35, 0.1)
    shots, truth = snapshots(STREET, times), truth_of(STREET, times[-1]).bgr[:, SIDES]
    between, always = (played(shots[-4:], wide_network_rate=rate)[-1] for rate in (6, 1000))
    assert not np.array_equal(between.bgr, always.bgr)
    assert psnr(between.bgr[:, SIDES], truth) > psnr(always.bgr[:, SIDES], truth) - 0.7
    assert between.uncertainty.mean() == pytest.approx(always.uncertainty.mean(), rel=0.25)
    assert (between.labels == always.labels)[:, SIDES].float().mean() > 0.85


def test_nothing_is_compiled_after_the_first_frame(shots, monkeypatch):
    stage = AggregatorStage(Settings(device="cpu"))
    stage(shots[0])
    monkeypatch.setattr(backend, "_onnx_session", None)
    assert [stage(each).bgr.shape for each in shots[1:]] == [(144, 480, 3)] * 11 and stage.self_check.count > 3


@pytest.mark.parametrize("wide_network", [True, False])
def test_the_self_check_finds_the_errors_of_a_noisy_camera(wide_network):
    random, times = np.random.default_rng(0), np.arange(0, 4, 0.2)

    def noisy(bgr):
        return (bgr + random.normal(0, 60, (*bgr.shape[:2], 1))).clip(0, 255).astype(np.uint8)

    shots = snapshots(ROOM, times, altered=lambda frame: replace(frame, bgr=noisy(frame.bgr)))
    stage = AggregatorStage(Settings(device="cpu", wide_network=wide_network))
    wide = [stage(each) for each in shots][-1]
    error = np.abs(wide.bgr / 255 - noisy(truth_of(ROOM, times[-1]).bgr) / 255).mean(2)[:, SIDES]
    assert to_array(wide.uncertainty)[:, SIDES].mean() == pytest.approx(error.mean(), rel=0.25)
    assert float(stage.self_check.facts()["colour_error_factor_remembered"]) > 1.3


def test_keyframes_that_no_longer_line_up_with_the_picture_are_trusted_less(shots):
    turn = from_rotation_vector([0.04, 0, 0])
    drifted = [
        replace(k, view=replace(k.view, world_from_camera=k.view.world_from_camera @ turn)) for k in shots[-1].keyframes
    ]
    memories = [Slots.of(each, 12) for each in (shots[-1], replace(shots[-1], keyframes=drifted))]
    calibration = SelfCheck(torch.device("cpu")).calibration
    good, bad = (qualified(WideRenderer(FAST, None)(each), calibration) for each in memories)
    both = (good.source == Source.REMEMBERED) & (bad.source == Source.REMEMBERED)
    assert bad.colour_error[both].mean() > 1.3 * good.colour_error[both].mean()


def test_a_memory_grows_less_sure_with_age(shots):
    now = shots[-1].present
    later = replace(shots[-1], present=replace(now, view=replace(now.view, time_ns=now.view.time_ns + 3600 * 10**9)))
    fresh, stale = (played([each], wide_network=False)[0] for each in (shots[-1], later))
    remembered = fresh.source == Source.REMEMBERED
    assert fresh.uncertainty[remembered].median() < 0.1 and stale.uncertainty[remembered].min() > 0.15
    assert fresh.depth_uncertainty[remembered].median() < 0.1 < 0.25 < stale.depth_uncertainty[remembered].min()


def test_unknown_depth_and_labels_stay_unknown_and_the_picture_still_works(shots):
    vague = with_scenes(shots[-1], depth_error=lambda e: e.hypot(e.new_tensor(0.7)), labels=lambda x: x * 0 + 255)
    frames = [replace(each, scale_error=0.7) for each in (*vague.keyframes, vague.present)]
    wide, sure = (played([each])[0] for each in (replace(vague, keyframes=frames[:-1], present=frames[-1]), shots[-1]))
    assert wide.depth_uncertainty.min() >= 0.5 and (wide.labels == UNKNOWN_LABEL).all() and not len(wide_points(wide))
    assert psnr(wide.bgr, sure.bgr) > 28 and (sure.labels != UNKNOWN_LABEL).all()


def test_the_cloud_holds_what_was_seen_where_it_is(shots):
    wide = played(shots[-1:])[0]
    points = wide_points(wide)
    assert set(points.source) == {Source.OBSERVED, Source.REMEMBERED}
    assert np.median(points.y[points.label == Label.ROAD]) == pytest.approx(STREET.camera_height_m, abs=0.05)
    u, v, z = wide.camera.matrix @ [points.x, points.y, points.z]
    colours = points.rgb.copy().view(np.uint8).reshape(-1, 4)[:, :3]
    assert np.array_equal(colours, wide.bgr[np.round(v / z).astype(int), np.round(u / z).astype(int)])


WALKER = replace(STREET, route=lambda seconds: (0.5 * seconds, 0.0, 0.0), added=(person(9, 0, (0, 1.5), 1.8),))


def with_track(shot, error_m=0.05):
    """The walker, whose picture was taken at the start."""
    truth, camera = truth_of(WALKER, 0), WALKER.camera.padded(-MARGIN)
    pose, (rows, columns) = WALKER.pose_at(0).odom_from_camera, np.nonzero(cut_out(truth.moving))
    window = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    rays = np.linalg.inv(camera.matrix) @ [[1, 0, columns.min()], [0, 1, rows.min()], [0, 0, 1]]
    plane = pose[:3, :3] @ rays * np.median(truth.depth_m[truth.moving]) + np.outer(pose[:3, 3], [0, 0, 1])
    start, velocity = np.array([9.0, 0, 0]), np.array([0, 1.5, 0])
    sprite = Sprite(cut_out(truth.bgr)[window], cut_out(truth.moving)[window], plane, start)
    position, covariance = start + velocity * (shot.frame.time_ns / 1e9 - 1), np.diag([error_m**2] * 3 + [0] * 3)
    track = Track(1, Label.PERSON, position, velocity, np.array([0.5, 0.5, 1.8]), covariance, 10**9, sprite)
    return replace(shot, tracks=(track,))


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def test_a_tracked_thing_is_drawn_where_it_now_is():
    times = np.arange(0, 2.9, 0.4)
    shot, truth = snapshots(WALKER, times)[-1], truth_of(WALKER, times[-1])
    assert truth.moving.any() and not cut_out(truth.moving).any()
    wide, vague, without = (played([each], look_ahead=0.4)[0] for each in (with_track(shot), with_track(shot, 1), shot))
    drawn = to_array(wide.labels) == Label.PERSON
    assert overlap(drawn, truth.moving) > 0.5 and not (without.labels == Label.PERSON).any()
    assert (
        psnr(wide.bgr[truth.moving], truth.bgr[truth.moving])
        > psnr(without.bgr[truth.moving], truth.bgr[truth.moving]) + 2
    )
    assert np.median(to_array(wide.depth_m)[drawn]) == pytest.approx(np.median(truth.depth_m[truth.moving]), rel=0.1)
    assert (wide.source[drawn] == Source.REMEMBERED).all() and (vague.source[drawn] == Source.IMAGINED).all()
    assert vague.uncertainty[vague.labels == Label.PERSON].min() > 2 * wide.uncertainty[drawn].max() > 0.1
    assert overlap(to_array(wide.ahead.labels) == Label.PERSON, truth_of(WALKER, times[-1] + 0.4).moving) > 0.5
    x, y = with_track(shot).tracks[0].position[:2] - shot.present.view.world_from_camera[:2, 3]
    columns = np.nonzero(to_array(wide.around.labels) == Label.PERSON)[1]
    assert columns.mean() == pytest.approx(720 - 4 * np.degrees(np.arctan2(y, x)), abs=6)


def test_what_has_moved_on_leaves_no_ghost():
    world = replace(STREET, added=(person(14, 4.0, (0, 3), 1.8),))
    shots = snapshots(world, TIMES[:5])
    wide = played(shots, wide_network=False)[-1]
    ghostly = [with_scenes(each, moving=torch.zeros_like) for each in shots]
    assert (played(ghostly[-1:], wide_network=False)[0].labels[:, SIDES] == Label.PERSON).sum() > 100
    assert (wide.labels[:, SIDES] == Label.PERSON).sum() < 20


@pytest.mark.parametrize("side", [1, -1])
def test_a_vehicle_that_is_half_in_view_is_continued_as_a_guess(side):
    world = replace(STREET, added=(car(12, side * 4.4, False, (0.1, 0.2, 0.8), -side * 2.0),))
    shot, truth = snapshots(world, [0])[0], truth_of(world, 0)
    wide, still = (played([each], wide_network=False)[0] for each in (shot, with_scenes(shot, moving=torch.zeros_like)))
    drawn = to_array(wide.labels == Label.CAR)[:, SIDES]
    assert (
        overlap(drawn, truth.moving[:, SIDES]) > 0.4 and (still.labels[:, SIDES] == Label.CAR).sum() < 0.1 * drawn.sum()
    )
    assert (to_array(wide.source)[:, SIDES][drawn] == Source.IMAGINED).all()


@pytest.mark.parametrize(("found", "applied"), [(0.8, 1), (1.4, 1), (3.0, 3)])
def test_the_self_check_corrects_only_what_its_bands_cannot_explain(shots, monkeypatch, found, applied):
    errors = torch.tensor([found, 1.0]).expand(LEVELS + 1, 2, 2)
    monkeypatch.setattr("fov_extrapolation_ros.rendering.self_check._errors", lambda *_: errors)
    colour = played(shots[:1], wide_network=False)[0].calibration.colour
    torch.testing.assert_close(colour, torch.full_like(colour, applied), rtol=0.03, atol=0)


def test_no_vehicle_or_person_is_imagined_however_much_the_network_likes_them(shots):
    def favour_cars(network):
        network.generator.labels.bias[Label.CAR] += 50

    made = synthesised(shots[-1:], favour_cars)
    is_near_one = dilate(is_movable(made.blend.labels).float()) > 0
    assert (made.label_logits.argmax(1) == Label.CAR).all() and not is_movable(made.labels)[~is_near_one].any()
