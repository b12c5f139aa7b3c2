"""Moving things, from the pictures to the wide view and the grid."""

from dataclasses import replace
from itertools import count

import cv2
import numpy as np
import pytest
from driving import NARROW, STREET, cells, near

from fov_extrapolation_ros.backends.devices import to_array
from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive
from fov_extrapolation_ros.datasets.synthetic.solids import crate, person
from fov_extrapolation_ros.evaluation.movers import MoverScorer, covered_by
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.labels import Label
from fov_extrapolation_ros.mapping.grid import OCCUPIED
from fov_extrapolation_ros.perception.detection import Detection
from fov_extrapolation_ros.perception.object_flow import Look, flow_of
from fov_extrapolation_ros.perception.patches import patches
from fov_extrapolation_ros.perception.tracker import Tracker
from fov_extrapolation_ros.pipeline import Pipeline
from fov_extrapolation_ros.settings import Settings

DEMO, CROSSING_CAR = SyntheticDrive(camera=Camera.from_hfov(640, 192, 81)), 2
SIDES = np.broadcast_to(np.abs(np.arange(640) - 319.5) > 160, (192, 640))


def sighted(velocity, time_s):
    """A thing 12 m ahead of a driving robot, detected by its true outline and depth."""
    thing = tuple(replace(part, velocity=(*velocity, 0)) for part in (*crate(12, 0, (0.1, 2, 1.4)), *person(12, 0)))
    drive = replace(STREET, camera=NARROW.with_rows(256), added=(thing,))
    truth = drive.view_at(time_s)
    (patch,) = patches(cv2.resize((truth.tracks > 0).view(np.uint8), NARROW.shape[::-1]) > 0, 0.001)
    depth, relief = -np.log(np.median(truth.depth_m[truth.tracks > 0])), np.zeros(patch.mask.shape)
    detection = Detection(patch, Label.CAR, depth, 0.05, relief, True, False, True, False, True)
    return detection, Look(truth.bgr, NARROW, drive.pose_at(time_s).odom_from_camera, round(1e9 * time_s))


@pytest.mark.parametrize("velocity", [(0, 1.5), (0, -9), (-5, 0), (6, 2), (0, 0)])
def test_flow_gives_a_things_velocity_from_two_pictures(velocity):
    (_, before), (detection, now) = (sighted(velocity, time_s) for time_s in (0, 0.1))
    flow = flow_of(detection, before, now)
    assert flow.velocity == pytest.approx(velocity, abs=1.0) and flow.velocity[1] == pytest.approx(velocity[1], abs=0.3)


@pytest.mark.parametrize(("sightings", "is_proved"), [(3, False), (7, True)])
def test_a_track_is_drawn_and_lasts_only_once_it_has_proved_itself(sightings, is_proved):
    tracker = Tracker(0, count(1))
    for detection, look in (sighted((0, 3), n / 10) for n in range(sightings)):
        tracker.predict(look.time_ns)
        tracker.update([detection], look.bgr, look.grid, look.world_from_camera)
    (track,) = tracker.tracks
    tracker.predict(look.time_ns + 9 * 10**8)
    assert (track.sprite is not None) == bool(tracker.tracks) == is_proved


@pytest.fixture(scope="module")
def crossing():
    """By frame: the results and the truth, while the demo's robot waits for a car."""
    settings = Settings(device="cpu", crop=0.5, wide_network=False)
    pipeline, prepare, played = Pipeline(settings, ["aggregator", "planner"]), Preparation(settings), {}
    for index in (*range(54, 72, 2), *range(72, 93)):
        truth = DEMO.view(index)
        played[index] = pipeline(prepare(DEMO.frame_at(index / 10, truth))), truth
    return played


@pytest.mark.parametrize("index", [78, 80, 86, 92])
def test_the_demos_crossing_car_has_a_track(crossing, index):
    (track,), truth = crossing[index][0].planner.tracks, DEMO.tracks_at(index / 10)[CROSSING_CAR]
    assert np.linalg.norm((track.position - truth.centre_m)[:2]) < 1.5
    assert np.linalg.norm(track.velocity - truth.velocity_m_s) < 2


def test_it_is_drawn_on_the_side_where_it_is(crossing):
    scorer = MoverScorer()
    for index in range(83, 90):
        (results, truth), pose = crossing[index], DEMO.pose(index).odom_from_camera
        box = covered_by([DEMO.tracks_at(index / 10)[CROSSING_CAR]], DEMO.camera, pose)
        assert box[truth.tracks == CROSSING_CAR].mean() > 0.98 and (truth.tracks[box] == CROSSING_CAR).mean() > 0.6
        scorer.add(results.aggregator.bgr, results.aggregator.still_bgr(), truth.bgr, truth.moving & SIDES)
    assert min(scorer.scores()["gain_db"], scorer.scores()["gain_db_with_all_drawn"]) > 2


def test_it_leaves_no_ghost_and_no_trail(crossing):
    results, truth = crossing[92]
    is_car = to_array(results.aggregator.labels) == Label.CAR
    assert (is_car & (truth.labels != Label.CAR))[:, :160].mean() < 0.01
    x, y, _ = DEMO.tracks_at(9.2)[CROSSING_CAR].centre_m
    assert (near(results.planner, x, y, 1) == OCCUPIED).any()
    assert not (cells(results.planner, (x - 2, x + 2), (y + 5, 4)) == OCCUPIED).any()
