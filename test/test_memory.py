"""The keyframe memory, and the views that are rendered from it, on exact depth and poses."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from render_support import MARGIN, ROOM, STREET, cut_out, played, snapshots, truth_of
from support import psnr

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.backends.kernels.operations import COMPILED
from fov_extrapolation_ros.evaluation.panorama import panorama_scores
from fov_extrapolation_ros.geometry.operations import Operations
from fov_extrapolation_ros.geometry.warping import SOURCES
from fov_extrapolation_ros.labels import Source
from fov_extrapolation_ros.memory.keyframes import Memory, refined
from fov_extrapolation_ros.rendering.around import CYLINDER
from fov_extrapolation_ros.rendering.blending import weights_of

TIMES = np.arange(0, 5, 0.2)
TURNING = replace(ROOM, route=lambda seconds: (2.0, 0.0, seconds * math.tau / 5))


def serials(snapshot):
    return [each.serial for each in snapshot.keyframes]


def test_it_is_bounded_and_reaches_far_back():
    shots = snapshots(STREET, TIMES, capacity=6)
    assert max(len(each.keyframes) for each in shots) == 6
    assert shots[-1].present.view.time_ns - shots[-1].keyframes[0].view.time_ns > 2e9


def test_it_keeps_the_same_frames_in_a_world_of_any_size():
    assert serials(snapshots(STREET, TIMES, 6, scale=1 / 32)[-1]) == serials(snapshots(STREET, TIMES, 6)[-1])


def test_the_wide_view_is_the_same_in_a_world_of_any_size():
    small, large = (played(snapshots(STREET, TIMES[:6], scale=scale))[-1] for scale in (1 / 32, 1))
    assert psnr(small.bgr, large.bgr) > 45
    torch.testing.assert_close(32 * small.depth_m, large.depth_m, rtol=0.01, atol=0)


def test_a_turn_on_the_spot_fills_the_view_all_round():
    views = played(snapshots(TURNING, TIMES), wide_network=False)
    horizon = slice(CYLINDER.height // 2 - 20, CYLINDER.height // 2 + 20)
    first, last = (to_array(each.around.source)[horizon] for each in (views[0], views[-1]))
    assert (first[:, 680:760] == Source.OBSERVED).all() and (first[:, :560] == Source.IMAGINED).all()
    assert (last != Source.IMAGINED).mean() > 0.9
    # What lay ahead a quarter of a turn to the left is now on the right.
    then = TIMES[-1] - 1.25
    truth, camera = truth_of(TURNING, then).depth_m, TURNING.camera
    depth_m = to_array(views[-1].around.depth_m)[CYLINDER.height // 2, 3 * CYLINDER.width // 4]
    assert depth_m == pytest.approx(truth[round(camera.cy), round(camera.cx)], rel=0.1)


def test_after_ten_seconds_the_view_all_round_shows_most_of_what_was_seen():
    drive, times = replace(STREET, route=None), [*np.arange(0, 7, 0.25), 9.0, 9.5, 10.0]
    around = played(snapshots(drive, times)[-1:], wide_network=False)[0].around
    narrow = drive.camera.padded(-MARGIN)
    seen = [(narrow, drive.pose_at(each).odom_from_camera, cut_out(truth_of(drive, each).depth_m)) for each in times]
    scores = panorama_scores(around, drive, times[-1], seen)
    assert scores["shown_share"] > 0.8 and scores["remembered_psnr"] > 16 and scores["depth_error"] < 0.15
    assert scores["stated_colour_error"] == pytest.approx(scores["colour_error"], rel=0.25)


def test_nothing_is_mirrored_in_behind_the_robot():
    around = played(snapshots(STREET, [0]), wide_network=False)[0].around
    behind = around.bgr[140:180, :200].astype(int)
    assert np.ptp(behind, axis=2).mean() < 25 and behind.std(1).mean() > 5  # grey, and hatched
    assert (to_array(around.uncertainty)[:, :200] > 0.1).all()


def test_the_view_all_round_is_level_under_a_tilted_camera():
    level, tilted = (
        played(snapshots(replace(STREET, **mount), [0]), wide_network=False)[0].around
        for mount in ({}, {"pitch_degrees": 6, "roll_degrees": 10})
    )
    both = to_array((level.source == Source.OBSERVED) & (tilted.source == Source.OBSERVED))
    assert both.sum() > 5000 and psnr(level.bgr[both], tilted.bgr[both]) > 24


def test_keyframes_of_another_lens_are_placed_by_their_own():
    zoomed = replace(STREET, camera=replace(STREET.camera, fx=1.3 * STREET.camera.fx, fy=1.3 * STREET.camera.fy))
    last = replace(snapshots(STREET, TIMES[:12])[-1], keyframes=snapshots(zoomed, TIMES[:12])[-1].keyframes)
    wide = played([last], wide_network=False)[0]
    remembered = to_array(wide.source) == Source.REMEMBERED
    assert remembered.mean() > 0.15 and psnr(wide.bgr[remembered], truth_of(STREET, TIMES[11]).bgr[remembered]) > 19


@pytest.mark.parametrize("count", [1, SOURCES, 100])
def test_any_number_of_equal_sources_share_a_whole_weight(count):
    weights = weights_of(torch.zeros(1, count, 1, 1), torch.ones(1, count, 1, 1, dtype=bool))
    assert weights.flatten().tolist() == pytest.approx([1 / count] * count)


def test_a_surer_frame_corrects_a_keyframe_and_a_vaguer_one_does_not():
    first, second = (each.present for each in snapshots(STREET, TIMES[:2]))
    rough = replace(
        first.scene, inverse_depth=1.3 * first.scene.inverse_depth, depth_error=10 * first.scene.depth_error
    )
    better, compiled = (refined(replace(first, scene=rough), second, ops) for ops in (Operations(), COMPILED))
    for name in ("inverse_depth", "depth_error"):
        assert getattr(better.scene, name).isclose(getattr(compiled.scene, name), 1e-3).float().mean() > 0.999
    assert (better.scene.inverse_depth / first.scene.inverse_depth).median() == pytest.approx(1, abs=0.03)
    assert better.revision == 1 and better.scene.depth_error.median() < 0.05
    kept = refined(first, replace(second, scene=rough)).scene.inverse_depth
    assert (kept == first.scene.inverse_depth).float().mean() > 0.97


def test_an_unusable_frame_gets_a_wide_view_and_leaves_no_trace():
    shots, memory = snapshots(STREET, TIMES[:8]), Memory(12)
    frame = replace(shots[6].frame, bgr=np.zeros_like(shots[6].frame.bgr))
    black = replace(shots[6].present, picture=replace(shots[6].present.picture, bgr=frame.bgr))
    shots[6] = replace(shots[6], frame=frame, present=black, is_usable=False)
    shots = [memory.update(replace(each, keyframes=memory.keyframes)) for each in shots]
    assert serials(shots[7]) == [0, 1, 2, 3, 4, 5]
    wide = played(shots, wide_network=False)[6]
    remembered = to_array(wide.source) == Source.REMEMBERED
    assert remembered.mean() > 0.1 and psnr(wide.bgr[remembered], truth_of(STREET, TIMES[6]).bgr[remembered]) > 19


def test_the_robots_own_body_is_not_remembered():
    mask = np.ones(cut_out(truth_of(STREET, 0).bgr).shape[:2], bool)
    mask[-25:] = False

    def with_bonnet(frame):
        return replace(frame, bgr=np.where(mask[..., None], frame.bgr, np.uint8([255, 0, 255])), mask=mask)

    wide = played(snapshots(STREET, TIMES[:8], altered=with_bonnet), wide_network=False)[-1]
    remembered = wide.bgr[to_array(wide.source) == Source.REMEMBERED].astype(int)
    assert len(remembered) > 1000 and (remembered[:, 2] - remembered[:, 1] > 150).mean() < 0.002


def test_motion_makes_keyframes_and_a_wait_does_not():
    creeping = snapshots(replace(STREET, route=lambda seconds: (0.3 * seconds, 0.0, 0.0)), TIMES[:16])[-1]
    assert 1 < len(creeping.keyframes) < 5
    assert serials(snapshots(replace(STREET, route=lambda _: (0.0, 0.0, 0.0)), [0, 1, 3600])[-1]) == [0]
