"""Bags whose camera sends H.264 or H.265."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import BUILD, camera_records, frames_of, odometry_records, psnr
from video_support import packets_of

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.recordings.sources import open_recording

FFMPEG, FOXGLOVE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", "foxglove_msgs/msg/CompressedVideo"
STORE = get_typestore(Stores.ROS2_JAZZY)
STORE.register(
    get_types_from_msg(
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\nuint8 flags\n"
        "bool is_bigendian\nuint8[] data",
        FFMPEG,
    )
    | get_types_from_msg("builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format", FOXGLOVE)
)
MESSAGES = {
    "compressed": lambda header, name, data: BUILD.make(
        "sensor_msgs/CompressedImage", header=header, format=name, data=data
    ),
    "ffmpeg": lambda header, name, data: STORE.types[FFMPEG](header, 480, 144, name, 0, 0, False, data),
    "foxglove": lambda header, name, data: STORE.types[FOXGLOVE](header.stamp, header.frame_id, data, name),
}


@pytest.fixture(scope="module")
def frames():
    return frames_of(range(104, 112))


def video_bag(path, frames, packets, transport="compressed", name="h264", storage=StoragePlugin.MCAP):
    """`packets` are the index of the frame whose stamp each has, and its bytes."""
    records = [*(each for each in camera_records(frames) if each[0].endswith("info")), *odometry_records(frames)]
    for sent, (n, data) in enumerate(packets):
        message = MESSAGES[transport](
            BUILD.header(frames[n].stamp_ns, frames[n].frame_id), name, np.frombuffer(data, np.uint8)
        )
        records.append((f"/camera/image_raw/{transport}", frames[0].stamp_ns + sent * 10**8, message))
    with Writer(path, version=8, storage_plugin=storage) as writer:
        kinds = {topic: message.__msgtype__ for topic, _, message in records}
        connections = {topic: writer.add_connection(topic, kind, typestore=STORE) for topic, kind in kinds.items()}
        for topic, at, message in sorted(records, key=lambda record: record[1]):
            writer.write(connections[topic], at, STORE.serialize_cdr(message, kinds[topic]))
    return path


def assert_shows(path, frames):
    got = list(open_recording(str(path)))
    assert [raw.stamp_ns for raw in got] == [raw.stamp_ns for raw in frames]
    for raw, truth in zip(got, frames, strict=True):
        assert psnr(raw.bgr, truth.bgr) > 32 and (raw.calibration, raw.frame_id) == (truth.calibration, truth.frame_id)
        np.testing.assert_allclose(raw.pose.odom_from_camera, truth.pose.odom_from_camera, atol=1e-6)


@pytest.mark.parametrize(
    ("transport", "encoder", "name"),
    [
        ("compressed", "libx264", "h264"),
        ("compressed", "libx265", "H265"),
        ("ffmpeg", "libx264", "libx264"),
        ("ffmpeg", "libx265", "hevc_nvenc"),
        ("ffmpeg", "libx264", "h264;yuv420p;bgr8;rgb8"),
        ("foxglove", "libx264", "h264"),
        ("foxglove", "libx265", "h265"),
    ],
)
def test_every_kind_of_message_gives_each_picture_with_its_stamp_and_pose(tmp_path, frames, transport, encoder, name):
    packets = packets_of([raw.bgr for raw in frames], encoder)
    assert_shows(video_bag(tmp_path / "bag", frames, packets, transport, name), frames)


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
@pytest.mark.parametrize("is_stamped_as_sent", [False, True])
def test_b_frames_come_out_in_order(tmp_path, frames, encoder, is_stamped_as_sent):
    packets = packets_of([raw.bgr for raw in frames], encoder, b_frames=2)
    assert packets != sorted(packets)
    packets = list(enumerate(data for _, data in packets)) if is_stamped_as_sent else packets
    assert_shows(video_bag(tmp_path / "bag", frames, packets, name=encoder), frames)


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
def test_a_recording_that_starts_between_keyframes_starts_at_the_next(tmp_path, frames, encoder):
    packets = packets_of([raw.bgr for raw in frames], encoder)
    assert_shows(video_bag(tmp_path / "late", frames, packets[1:], name=encoder), frames[4:])
    with pytest.raises(InputError, match="has no keyframe"):
        assert_shows(video_bag(tmp_path / "short", frames, packets[1:4], name=encoder), [])


def test_parameter_sets_may_have_a_message_of_their_own(tmp_path, frames, caplog):
    packets = []
    for n, data in packets_of([raw.bgr for raw in frames]):
        cut = data.find(b"\0\0\1\x65")
        packets += [(n, data[:cut]), (n, data[cut:])] if cut > 0 else [(n, data)]
    assert_shows(video_bag(tmp_path / "bag", frames, packets), frames)
    assert len(packets) == 10 and "dropped" not in caplog.text


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_after_a_damaged_packet_the_next_keyframe_is_whole(tmp_path, frames, encoder, kept):
    packets = packets_of([raw.bgr for raw in frames], encoder)
    packets[1] = 1, packets[1][1][: int(kept * len(packets[1][1]))]
    got = list(open_recording(str(video_bag(tmp_path / "bag", frames, packets, name=encoder))))
    assert all(psnr(raw.bgr, truth.bgr) > 32 for raw, truth in zip(got[-4:], frames[4:], strict=True))
    assert [raw.stamp_ns for raw in got[-4:]] == [raw.stamp_ns for raw in frames[4:]]


@pytest.mark.parametrize("transport", ["ffmpeg", "foxglove"])
def test_a_bag_without_message_definitions_as_humble_writes_it(tmp_path, frames, transport):
    packets = packets_of([raw.bgr for raw in frames])
    bag = video_bag(tmp_path / "bag", frames, packets, transport, storage=StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    assert_shows(bag, frames)


def test_an_unknown_codec_is_named(tmp_path, frames, caplog):
    assert not list(open_recording(str(video_bag(tmp_path / "bag", frames, [(0, b"1")], "ffmpeg", "sepia"))))
    assert "the codec `sepia` is unknown" in caplog.text
