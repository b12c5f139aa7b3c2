from collections import deque
from types import SimpleNamespace

import numpy as np
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import BUILD, ROOT, frames_of, pixels, run_stages

from fov_extrapolation_ros.inputs.topics import info_topic_beside
from fov_extrapolation_ros.messages import scene
from fov_extrapolation_ros.messages.outputs import OUTPUTS, PICTURES, OutputMaker
from fov_extrapolation_ros.recordings.bag_writer import typestore
from fov_extrapolation_ros.settings import MAX_KEYFRAMES


def through_the_wire(message):
    return typestore().deserialize_cdr(typestore().serialize_cdr(message, message.__msgtype__), message.__msgtype__)


def test_coordinates_and_keyframes_survive_packing():
    result = run_stages(frames_of(range(40, 44)), ["depth_pose"])[-1].depth_pose
    reader, sent = scene.SceneReader(pixels, torch.device("cpu")), result.coordinates
    got = reader.coordinates(through_the_wire(scene.coordinates_message(BUILD, BUILD.header(sent.stamp_ns, "c"), sent)))
    assert (got.stamp_ns, got.narrow, got.wide) == (sent.stamp_ns, sent.narrow, sent.wide)
    for before, after in zip(sent.keyframes + sent.previous_wide, got.keyframes + got.previous_wide, strict=True):
        assert (after.serial, after.revision, after.stamp_ns) == (before.serial, before.revision, before.stamp_ns)
        assert torch.equal(after.valid, before.valid)
        assert (after.positions - before.positions)[:, before.valid].abs().max() < 1e-4
        np.testing.assert_allclose(after.wide_from_source, before.wide_from_source, atol=1e-9)
    keyframe = reader.keyframe(through_the_wire(scene.keyframe_message(BUILD, "c", result.memory[0])))
    assert np.array_equal(keyframe.bgr, result.memory[0].bgr)
    for name, values in vars(result.memory[0].scene).items():
        torch.testing.assert_close(getattr(keyframe.scene, name), values)


def test_every_keyframe_that_coordinates_name_has_been_sent():
    maker, sent = OutputMaker(BUILD, "world"), set()
    for result in run_stages(frames_of(range(36, 50)), ["depth_pose"], max_keyframes=3):
        sent |= {(each.serial, each.revision) for each in maker("keyframes", result.depth_pose)}
        assert {(warp.serial, warp.revision) for warp in result.depth_pose.coordinates.keyframes} <= sent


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
    assert all(OUTPUTS[info_topic_beside(topic)].stage == picture.stage for topic, picture in PICTURES.items())


# From rviz_default_plugins: ros_image_texture.cpp and depth_cloud_mld.cpp.
IMAGE_ENCODINGS = {"bgr8", "rgb8", "mono8"}
ACCEPTED = {
    ("Image", "Topic"): ("sensor_msgs/Image", IMAGE_ENCODINGS),
    ("DepthCloud", "Depth Map Topic"): ("sensor_msgs/Image", {"32FC1", "16UC1"}),
    ("DepthCloud", "Color Image Topic"): ("sensor_msgs/Image", IMAGE_ENCODINGS),
    ("Odometry", "Topic"): ("nav_msgs/Odometry", None),
    ("Map", "Topic"): ("nav_msgs/OccupancyGrid", None),
    ("PointCloud2", "Topic"): ("sensor_msgs/PointCloud2", None),
}


def test_rviz_shows_every_output_in_a_form_that_it_accepts():
    layout, shown = yaml.safe_load((ROOT / "rviz/pipeline.rviz").read_text()), set()
    for display in layout["Visualization Manager"]["Displays"]:
        assert display["Enabled"]
        for key in (key for key in display if key.endswith("Topic")):
            topic = (display[key]["Value"] if key == "Topic" else display[key]).removeprefix("/fov/")
            kind, encodings = ACCEPTED[display["Class"].split("/")[1], key]
            assert OUTPUTS[topic].kind == kind
            assert encodings is None or PICTURES[topic].encoding in encodings
            shown.add(topic)
    assert {topic for topic, picture in PICTURES.items() if picture.encoding == "bgr8"} <= shown
