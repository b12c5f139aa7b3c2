from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import center_of_mass
from support import SMALL, view
from training_support import FRAMES, write_kitti

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.datasets import layouts
from fov_extrapolation_ros.datasets.clips import Clip, Sample
from fov_extrapolation_ros.datasets.label_sets import LabelSet
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticRoom
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.poses import to_rotation_vector
from fov_extrapolation_ros.geometry.projection import mapping
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.dinov2 import PATCH
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.mobilenet import imagenet_input
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network
from fov_extrapolation_ros.training import pretrained
from fov_extrapolation_ros.training.data import cache
from fov_extrapolation_ros.training.data.crops import Crop
from fov_extrapolation_ros.training.data.glare import without_holes
from fov_extrapolation_ros.training.data.matching import match_pairs
from fov_extrapolation_ros.training.data.perceived import Viewpoint, neighbour
from fov_extrapolation_ros.training.data.rare_classes import CutOut, paste
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.data.teaching import taught_by
from fov_extrapolation_ros.training.losses.common import SKY_PARALLAX, label_loss, parallax_target
from fov_extrapolation_ros.training.losses.reprojection import reprojection_loss
from fov_extrapolation_ros.training.tasks.scene import spliced


@pytest.fixture(scope="module")
def kitti_like(tmp_path_factory):
    return write_kitti(tmp_path_factory.mktemp("kitti"))


def test_matched_parallax_is_true_for_both_cameras_and_follows_a_crop(kitti_like, tmp_path):
    clips, targets = list(layouts.clips_under(kitti_like)), Targets(tmp_path)
    match_pairs(targets, [clip.samples[0] for clip in clips], workers=0)
    for clip, right_m in zip(clips, (0, 0.54), strict=True):
        crop, measured = (
            Crop.draw(clip.samples[0], (192, 320), np.random.default_rng(3), True),
            targets.measured_parallax(clip.samples[0]),
        )
        depth = cv2.resize(
            SMALL.view(FRAMES[0], right_m).depth_m, measured.shape[::-1], interpolation=cv2.INTER_NEAREST
        )
        parallax, depth = crop.parallax(measured), crop.image(depth)
        known = (parallax > 0) & (depth < 25)
        assert known.mean() > 0.3 and np.median(parallax[known] * depth[known]) == pytest.approx(
            crop.camera.fx, rel=0.03
        )


def test_a_turned_or_doubled_crop_shows_a_point_where_its_camera_expects_it():
    whole = Camera.from_hfov(320, 96, 80)
    crop = Crop.placed(whole, (96, 320), 1.3, 1.3, 0.5, 0.5)
    point = np.array([(229.5 - whole.cx) / whole.fx, (39.5 - whole.cy) / whole.fy, 1]) * 10
    parallax = np.zeros(whole.shape, np.float32)
    parallax[37:43, 227:233] = whole.fx / 10

    turned = replace(crop, yaw_rad=0.15)
    seen, expected = turned.parallax(parallax), crop.camera.matrix @ turned.unturned_from_turned[:3, :3].T @ point
    assert np.argwhere(seen).mean(0)[::-1] == pytest.approx(expected[:2] / expected[2], abs=0.5)
    assert seen[seen > 0].mean() == pytest.approx(crop.camera.fx / expected[2], rel=0.002)

    seen, expected = crop.doubled().image(parallax.repeat(2, 0).repeat(2, 1)), crop.doubled().camera.matrix @ point
    assert center_of_mass(seen)[::-1] == pytest.approx(expected[:2] / expected[2], abs=0.1)


def test_the_reprojection_loss_is_least_at_the_true_depth():
    cpu, camera, step = torch.device("cpu"), SMALL.camera, SMALL.pose(107).from_earlier(SMALL.pose(108))
    image, before = (to_planes(view(SMALL, index).bgr, cpu)[None] for index in (108, 107))
    motion = torch.tensor(np.r_[to_rotation_vector(step), step[:3, 3]]).float()[None, None]
    inverse_depth, present = torch.tensor(1 / view(SMALL, 108).depth_m)[None, None], torch.ones(1, 1, dtype=bool)
    lens = torch.tensor(camera.matrix).float()[None], torch.tensor(mapping(camera, camera, np.eye(4)))
    low, true, high = (
        reprojection_loss(image, before[None], motion, present, scale * inverse_depth, *lens) for scale in (0.7, 1, 1.4)
    )
    assert true < 0.6 * min(low, high)


def test_a_pasted_thing_brings_its_label_and_depth_and_stays_behind_nearer_things():
    taught = np.repeat([[5.0] * 16 + [90.0] * 16], 16, 0).astype(np.float32)
    window = {"image": np.zeros((16, 32, 3), np.uint8), "labels": np.zeros((16, 32), np.uint8)}
    window |= {"taught": taught, "measured": taught.copy(), "borders": np.zeros((16, 32), np.uint8)}
    rider = CutOut(
        np.full((4, 4, 3), 200, np.uint8), np.full((4, 4), Label.RIDER, np.uint8), np.ones((4, 4), bool), 20, 0
    )
    paste(window, rider, np.array([[2.0, 0, 12.5], [0, 2, 4.5]]), knows_distance=True)
    is_rider = window["labels"] == Label.RIDER
    assert is_rider.sum() == 32 and not is_rider[:, 16:].any() and (window["image"][is_rider] > 100).all()
    assert (window["taught"][is_rider] == 40).all() and not window["measured"][is_rider].any()


def test_a_set_of_classes_is_met_by_any_member_and_no_class_by_none():
    def loss(predicted, wanted):
        logits = torch.zeros(1, len(Label), 1, 1)
        logits[0, predicted] = 20
        return float(label_loss(logits, torch.tensor([[[wanted]]], dtype=torch.uint8), 0))

    assert max(loss(Label.RIDER, LabelSet.CYCLIST), loss(Label.BICYCLE, LabelSet.CYCLIST)) < 1e-3
    assert min(loss(Label.PERSON, LabelSet.CYCLIST), loss(Label.ROAD, LabelSet.NO_CLASS)) > 5
    assert loss(slice(Label.SKY), LabelSet.NO_CLASS) < 1e-3


def test_sky_alone_is_no_target_of_depth():
    labels, nothing = torch.tensor([[[Label.SKY, Label.PERSON]]]), torch.zeros(1, 1, 2)
    assert not parallax_target(nothing, nothing, labels).any()
    assert parallax_target(nothing + 9, nothing, labels).flatten().tolist() == [SKY_PARALLAX, 9]


@pytest.mark.parametrize("rate_hz", [10, 60])
def test_neighbours_are_chosen_for_parallax_at_any_rate(tmp_path, rate_hz):
    room = SyntheticRoom(rate_hz=rate_hz, speed_m_s=0.1)
    samples = [Sample(tmp_path / str(n), room.camera, stamp_ns=n * 10**9 // rate_hz) for n in range(4 * rate_hz)]
    viewpoints = {each.image: Viewpoint(room.pose(n).odom_from_camera, 0, 3.0, True) for n, each in enumerate(samples)}
    for direction in (-1, 1):
        motion = neighbour(Clip(samples, True), 2 * rate_hz, direction, viewpoints)[1]
        assert motion[2, 3] == pytest.approx(-0.12 * direction, abs=0.011)


def test_the_large_network_teaches_the_frames_that_people_did_not_label(kitti_like, tmp_path):
    left, targets = next(layouts.clips_under(kitti_like)), Targets(tmp_path)
    samples = [left.samples[0], replace(left.samples[4], labels=None)]
    taught = taught_by(load_network(LargeSceneNetwork, SHIPPED), targets, samples, torch.device("cpu"), 0)
    assert np.array_equal(taught.labels(samples[0]), targets.labels(left.samples[0]))
    assert (taught.labels(samples[1]) == targets.labels(left.samples[4])).mean() > 0.7
    parallax, camera = taught.taught_parallax(samples[1]), cache.canonical(SMALL.camera)
    depth_m = cache.fitted(view(SMALL, FRAMES[4]).depth_m, camera, cv2.INTER_NEAREST)
    assert np.median((parallax * depth_m)[depth_m < 30]) == pytest.approx(camera.fx, rel=0.15)


@torch.no_grad()
def test_our_dinov2_is_the_published_one():
    from transformers import Dinov2Model

    ours, bgr = LargeSceneNetwork().dino, torch.rand(1, 3, 4 * PATCH, 6 * PATCH)
    pretrained.load_into(ours, pretrained.DINOV2)
    published = Dinov2Model.from_pretrained(pretrained.DINOV2)(imagenet_input(bgr), output_hidden_states=True)
    wanted = [torch.layer_norm(published.hidden_states[n][:, 1:], (384,)) for n in (3, 6, 9, 12)]
    torch.testing.assert_close(ours(bgr).flatten(1, 2), torch.cat(wanted, 2), atol=0.01, rtol=0)


def test_only_streets_are_spliced_and_their_truth_goes_with_them():
    torch.manual_seed(0)
    own = torch.arange(12)[:, None, None].expand(-1, 4, 20)
    batch = dict.fromkeys(("labels", "measured", "taught"), own) | {"image": own[:, :1, :1, None].expand(-1, 8, 40, 3)}
    mixed = spliced(batch | {"unfamiliar": (torch.arange(12) > 8).float(), "is_metric": torch.ones(12, dtype=bool)}, 1)
    assert all(torch.equal(mixed["image"][:, ::2, ::2, 0], mixed[name]) for name in ("labels", "measured", "taught"))
    assert torch.equal(mixed["labels"][9:], own[9:]) and mixed["labels"][:9].max() <= 8
    assert (mixed["labels"] != own).any()


def test_a_teacher_that_places_a_burnt_out_road_far_away_is_corrected():
    truth = view(SMALL, 40)
    parallax, is_road = (SMALL.camera.fx / truth.depth_m).astype(np.float32), truth.labels == Label.ROAD
    burnt, bgr = np.zeros_like(is_road), truth.bgr.copy()
    burnt[60:120, 200:280] = True
    bgr[burnt] = 255
    mended = without_holes(np.where(burnt, 1, parallax), bgr, truth.labels)
    np.testing.assert_allclose(mended[burnt & is_road], parallax[burnt & is_road], atol=0.5)
    assert (mended[burnt & ~is_road & (truth.labels != Label.SKY)] == 0).mean() > 0.99
    np.testing.assert_array_equal(mended[130:], parallax[130:])
