"""What the shipped scene networks must know, on worlds that they were not trained on."""

import cv2
import numpy as np
import pytest
import torch

from fov_extrapolation_ros.backends.devices import to_planes
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom
from fov_extrapolation_ros.datasets.synthetic.solids import crate, person
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.sampling import resize
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, load_network

NARROW, INDOOR = Camera.from_hfov(320, 192, 47), Camera.from_hfov(320, 224, 70)
STREET = SyntheticDrive(camera=NARROW)
ROWS, COLUMNS = np.indices(NARROW.shape)


@pytest.fixture(scope="module", params=[SceneNetwork, LargeSceneNetwork], ids=["small", "large"])
def predict(request):
    network = load_network(request.param, SHIPPED)

    @torch.no_grad()
    def predict(bgr):
        """Parallax is in the picture's pixels."""
        shape = bgr.shape[:2]
        if request.param is LargeSceneNetwork:
            shape = network.input_shape(Camera.from_hfov(*shape[::-1], 60))
        maps = network(to_planes(np.ascontiguousarray(bgr, np.uint8), torch.device("cpu"), shape)[None])
        log_parallax, error, logits = (resize(each[0], bgr.shape[:2]) for each in maps[:3])
        return log_parallax + np.log(bgr.shape[1] / shape[1]), error, logits, float(maps.scale_error)

    predict.unsure = 0.7 if request.param is LargeSceneNetwork else 0.5  # both are under what `Networks` publishes
    return predict


def test_the_metres_of_a_street_from_a_car_are_right_and_said_to_be(predict):
    for truth in map(STREET.view, (0, 20, 40)):
        log_parallax, _, _, scale_error = predict(truth.bgr)
        error = log_parallax[0].numpy() - np.log(NARROW.fx / truth.depth_m.clip(max=500))
        assert abs(np.median(error[truth.depth_m < 40])) < 0.1 and scale_error < 0.15


def test_a_narrow_crop_of_a_real_street_is_familiar(predict, kitti):
    for path in sorted((kitti / "val/semantic/image_2").iterdir())[::4]:
        assert predict(cv2.resize(cv2.imread(str(path)), (640, 192))[:, 160:480])[3] < 0.15


@pytest.mark.parametrize(
    "drive",
    [
        SyntheticRoom(camera=INDOOR),
        SyntheticRoom(1, Camera.from_hfov(192, 256, 30), 1.6),
        SyntheticDrive(7, INDOOR, 0.4, 5),
        SyntheticDrive(camera=NARROW, roll_degrees=180),
        SyntheticDrive(camera=NARROW, added=(crate(2.5, -1.8, (0.2, 8, 4)),)),
    ],
    ids=["room", "narrow", "low", "upside down", "wall"],
)
def test_the_metres_of_other_scenes_are_said_to_be_unknown(predict, drive):
    assert predict(drive.view(0).bgr)[3] > 0.6


@pytest.mark.parametrize(
    "grey",
    [0 * ROWS, 0 * ROWS + 255, (ROWS // 16 + COLUMNS // 16) % 2 * 200, np.where(ROWS < 90, 220, 90)],
    ids=["black", "white", "chessboard", "horizon"],
)
def test_a_picture_of_nothing_has_no_metres(predict, grey):
    assert predict(np.dstack([grey] * 3))[3] > 0.6


@pytest.mark.parametrize("distance_m", [1.2, 4])
def test_in_a_room_a_person_is_found_and_little_else_gets_a_class(predict, distance_m):
    truth = SyntheticRoom(2, INDOOR, added=(person(distance_m, 0, seed=9),), traffic=False).view(0)
    probability, labels = (each.numpy() for each in predict(truth.bgr)[2].softmax(0).max(0))
    is_person = truth.labels == Label.PERSON
    assert (labels[is_person] == Label.PERSON).mean() > 0.8 and (probability[~is_person] < predict.unsure).mean() > 0.8


def test_the_shape_of_a_room_is_right_within_its_stated_error(predict):
    actual, stated = [], []
    for truth in (SyntheticRoom(seed, INDOOR, 1.2, 15).view(20 * seed) for seed in range(6)):
        log_parallax, error, _, _ = predict(truth.bgr)
        miss = log_parallax[0].numpy() + np.log(truth.depth_m)
        actual.append(np.abs(miss - np.median(miss)).mean())
        stated.append(float(error.mean()))
    assert np.mean(actual) < 0.18 and 0.6 < np.mean(actual) / np.mean(stated) < 1.5
