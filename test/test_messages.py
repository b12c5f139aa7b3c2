from collections import deque
from dataclasses import asdict, replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import BUILD, SMALL, frames_of, pixels, psnr, run_stages, view

from fov_extrapolation_ros.inputs.topics import info_topic_beside
from fov_extrapolation_ros.memory.tracks import Sprite, Track
from fov_extrapolation_ros.messages import scene
from fov_extrapolation_ros.messages.objects import markers_message
from fov_extrapolation_ros.messages.outputs import OUTPUTS, PICTURES, OutputMaker
from fov_extrapolation_ros.messages.percept import percept_message, read_percept
from fov_extrapolation_ros.messages.snapshot import SnapshotReader
from fov_extrapolation_ros.recordings.bag_writer import typestore
from fov_extrapolation_ros.settings import MAX_KEYFRAMES, Settings
from fov_extrapolation_ros.stages.aggregator import AggregatorStage


def through_the_wire(message):
    return typestore().deserialize_cdr(typestore().serialize_cdr(message, message.__msgtype__), message.__msgtype__)


def test_coordinates_mean_what_their_definition_says():
    results = [each.depth_pose for each in run_stages(frames_of(range(40, 44)), ["depth_pose"])]
    maker = OutputMaker(BUILD, "world")
    keyframes = {k.serial: through_the_wire(k) for each in results for k in maker("keyframes", each)}
    sent = through_the_wire(maker("coordinates", results[-1])[0])
    truth = cv2.resize(view(SMALL, 43).bgr, (sent.surface.width, 64), interpolation=cv2.INTER_AREA) / 255
    assert [warp.serial for warp in sent.keyframes] == [1, 2, 3] and len(sent.previous_wide) == 2
    for warp in sent.keyframes:
        packed, image = pixels(warp.positions), pixels(keyframes[warp.serial].image)
        places = ((packed / 32767 - 0.5) * image.shape[1::-1] - 0.5).astype(np.float32)
        warped, valid = cv2.remap(cv2.blur(image, (2, 2)), places, None, cv2.INTER_LINEAR), packed[..., 1] % 2 == 1
        assert valid.mean() > 0.4 and np.abs(warped / 255 - truth)[valid].mean() < 0.04
    assert all((pixels(warp.positions)[..., 1] % 2).mean() > 0.95 for warp in sent.previous_wide)


def received(result, maker, reader):
    for message in maker("keyframes", result):
        reader.file(through_the_wire(message))
    odometry, percept = (through_the_wire(maker(topic, result)[0]) for topic in ("odometry", "percept"))
    assert reader.has_keyframes_of(percept)
    return odometry, percept


def test_the_messages_give_the_aggregator_the_same_view_as_the_stages_do():
    maker, reader = OutputMaker(BUILD, "world"), SnapshotReader(pixels, torch.device("cpu"))
    stage = AggregatorStage(Settings(device="cpu"))
    for result in run_stages(frames_of(range(36, 44)), max_keyframes=3):
        odometry, percept = received(result.depth_pose, maker, reader)
        wide = stage(reader(result.depth_pose.frame, odometry, percept))
        assert psnr(wide.bgr, result.aggregator.bgr) > 45
    odometry.pose.pose.position.y += 1
    assert psnr(stage(reader(result.depth_pose.frame, odometry, percept)).bgr, result.aggregator.bgr) < 30


def test_tracks_survive_packing_and_a_prediction_looks_different_in_rviz():
    sprite = Sprite(np.full((4, 3, 3), 7, np.uint8), np.eye(4, 3) > 0, np.arange(9.0).reshape(3, 3), np.ones(3))
    seen = Track(5, 11, np.array([1.0, 2, 0]), np.array([0.0, 3, 0]), np.array([0.5, 0.6, 1.8]), np.eye(6), 10, sprite)
    tracks, header = (seen, replace(seen, id=6, last_seen_ns=4, sprite=None)), BUILD.header(10, "odom")
    result = run_stages(frames_of([40]), ["depth_pose"])[0].depth_pose
    sent = through_the_wire(percept_message(BUILD, header, replace(result.percept, tracks=tracks), result.snapshot))
    got = read_percept(scene.SceneReader(pixels, torch.device("cpu")), sent)
    np.testing.assert_equal([asdict(each) for each in got.tracks], [asdict(each) for each in tracks])
    _, box, arrow, predicted, _ = through_the_wire(markers_message(BUILD, header, tracks, 10)).markers
    assert (box.pose.position.z, box.scale.z, arrow.scale.x) == (0.9, 1.8, 3) and box.color != predicted.color
    assert arrow.pose.orientation.z == pytest.approx(0.5**0.5)


def test_a_percept_tells_the_time_of_the_depth_that_was_warped_to_it():
    frames = [replace(raw, stamp_ns=10**9 + n * 3 * 10**7) for n, raw in enumerate(frames_of([40] * 5))]
    maker, reader = OutputMaker(BUILD, "world"), scene.SceneReader(pixels, torch.device("cpu"))
    sent = [through_the_wire(maker("percept", each.depth_pose)[0]) for each in run_stages(frames, ["depth_pose"])]
    assert [read_percept(reader, each).depth_time_ns for each in sent] == [frames[n].stamp_ns for n in (0, 0, 0, 3, 3)]


@given(st.integers(2, MAX_KEYFRAMES), st.integers(0, 999))
def test_a_late_subscriber_gets_the_whole_memory(capacity, seed):
    random, schedule = np.random.default_rng(seed), scene.KeyframeSchedule()
    history, memory, sent = deque(maxlen=scene.KEYFRAME_HISTORY), [], 0
    for serial in range(300):
        if memory:
            memory[-1].revision += 1
        memory.append(SimpleNamespace(serial=serial, revision=0))
        if len(memory) > capacity:
            memory.pop(random.integers(1, capacity))
        due = schedule.due(tuple(memory))
        history.extend((each.serial, each.revision) for each in due)
        sent += len(due)
        assert {(each.serial, each.revision) for each in memory} <= set(history)
    assert sent < 3 * 300


def test_every_image_has_a_camera_info_from_its_own_node():
    pinholes = {topic: picture for topic, picture in PICTURES.items() if not topic.startswith("around/")}
    assert all(OUTPUTS[info_topic_beside(topic)].stage == picture.stage for topic, picture in pinholes.items())
