"""Recordings that Foxglove's tools and RealSense Viewer write."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory, timestamp_pb2
from mcap.writer import Writer
from rosbags.rosbag1 import Writer as Writer1
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from support import SMALL, frames_of, psnr
from video_support import packets_of

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.recordings.sources import open_recording
from fov_extrapolation_ros.settings import Settings

STAMPED = ".google.protobuf.Timestamp timestamp, string frame_id"
FOXGLOVE = {
    "Vector3": "double x, double y, double z",
    "Quaternion": "double x, double y, double z, double w",
    "Pose": ".foxglove.Vector3 position, .foxglove.Quaternion orientation",
    "PoseInFrame": f"{STAMPED}, .foxglove.Pose pose",
    "FrameTransform": ".google.protobuf.Timestamp timestamp, string parent_frame_id, string child_frame_id, "
    ".foxglove.Vector3 translation, .foxglove.Quaternion rotation",
    "CompressedImage": f"{STAMPED}, bytes data, string format",
    "CompressedVideo": f"{STAMPED}, bytes data, string format",
    "RawImage": f"{STAMPED}, fixed32 width, fixed32 height, string encoding, fixed32 step, bytes data",
    "CameraCalibration": f"{STAMPED}, fixed32 width, fixed32 height, string distortion_model, "
    "double D, double K, double R, double P",
}


@pytest.fixture(scope="module")
def frames():
    return frames_of(range(104, 108))


def foxglove_schemas():
    files, kinds = descriptor_pb2.FileDescriptorSet(), descriptor_pb2.FieldDescriptorProto
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(name="foxglove.proto", package="foxglove", syntax="proto3", dependency=[files.file[0].name])
    for name, fields in FOXGLOVE.items():
        message = file.message_type.add(name=name)
        for number, (kind, field) in enumerate(map(str.split, fields.split(",")), 1):
            typed = {"type_name": kind} if "." in kind else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            label = kinds.LABEL_REPEATED if field.isupper() else kinds.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **typed)
    return files


def parts(pose):
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return dict(zip("xyz", pose[:3, 3], strict=True)), dict(zip("xyzw", quaternion, strict=True))


def foxglove_records(frames, image_kind, pose_kind):
    for raw, (_, packet) in zip(frames, packets_of([raw.bgr for raw in frames]), strict=True):
        links = [("base_link", raw.frame_id, raw.pose.base_from_camera)]
        if pose_kind == "PoseInFrame":
            pose = dict(zip(("position", "orientation"), parts(raw.pose.odom_from_base), strict=True))
            yield "/pose", pose_kind, raw.stamp_ns, {"frame_id": "odom", "pose": pose}
        else:
            links.append(("odom", "base_link", raw.pose.odom_from_base))
        for parent, child, pose in links:
            link = dict(zip(("translation", "rotation"), parts(pose), strict=True))
            yield "/tf", "FrameTransform", raw.stamp_ns, link | {"parent_frame_id": parent, "child_frame_id": child}
        sized = {"frame_id": raw.frame_id, "width": 480, "height": 144}
        yield "/camera/calibration", "CameraCalibration", raw.stamp_ns, sized | {"K": SMALL.camera.matrix.ravel()}
        image = {
            "RawImage": sized | {"encoding": "bgr8", "step": 1440, "data": raw.bgr.tobytes()},
            "CompressedImage": {"format": "png", "data": cv2.imencode(".png", raw.bgr)[1].tobytes()},
            "CompressedVideo": {"format": "h264", "data": packet},
        }[image_kind]
        yield "camera/image", image_kind, raw.stamp_ns, image | {"frame_id": raw.frame_id}


def write_protobuf(path, records, **options):
    files, channels = foxglove_schemas(), {}
    classes = message_factory.GetMessages(files.file)
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start()
        for topic, kind, at, fields in records:
            if topic not in channels:
                schema = writer.register_schema(f"foxglove.{kind}", "protobuf", files.SerializeToString())
                channels[topic] = writer.register_channel(topic, "protobuf", schema)
            message = classes[f"foxglove.{kind}"](timestamp={"seconds": at // 10**9, "nanos": at % 10**9}, **fields)
            writer.add_message(channels[topic], at, message.SerializeToString(), at)
        writer.finish()
    return path


@pytest.mark.parametrize(
    ("image_kind", "pose_kind", "is_indexed"),
    [
        ("RawImage", "FrameTransform", True),
        ("CompressedImage", "PoseInFrame", False),
        ("CompressedVideo", "FrameTransform", True),
    ],
)
def test_a_protobuf_mcap_is_read_and_not_called_cut_off(tmp_path, frames, caplog, image_kind, pose_kind, is_indexed):
    path = write_protobuf(tmp_path / "a.mcap", foxglove_records(frames, image_kind, pose_kind), use_chunking=is_indexed)
    for raw, truth in zip(open_recording(str(path)), frames, strict=True):
        assert psnr(raw.bgr, truth.bgr) > 32 and (raw.stamp_ns, raw.calibration) == (truth.stamp_ns, truth.calibration)
        np.testing.assert_allclose(raw.pose.odom_from_camera, truth.pose.odom_from_camera, atol=1e-6)
    assert "cut off" not in caplog.text


def test_a_protobuf_mcap_that_is_cut_off_says_so(tmp_path, frames, caplog):
    path = write_protobuf(tmp_path / "a.mcap", foxglove_records(frames, "RawImage", "FrameTransform"), chunk_size=1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    assert len(list(open_recording(str(path)))) == 2 and "cut off" in caplog.text


def test_an_mcap_in_another_encoding_is_refused_by_it(tmp_path, caplog):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        schema = writer.register_schema("foxglove.RawImage", "jsonschema", b"{}")
        writer.add_message(writer.register_channel("/image", "json", schema), 1, b"{}", 1)
        writer.finish()
    with pytest.raises(InputError, match=r"/image \(foxglove.RawImage in json\)"):
        open_recording(str(tmp_path / "a.mcap"))
    assert "cut off" not in caplog.text


def write_viewer_bag(path, frames, model, distortion):
    store, depth_camera = get_typestore(Stores.ROS1_NOETIC), replace(SMALL.camera, fx=99, fy=99)
    make = {kind.rpartition("/")[2]: each for kind, each in store.types.items() if kind != "std_msgs/msg/Time"}
    streams = {
        "sensor_0/Depth_0": (depth_camera, "mono16", lambda bgr: bgr[..., 0] * np.uint16(9)),
        "sensor_0/Infrared_1": (depth_camera, "8UC1", lambda bgr: bgr[..., 0]),
        "sensor_1/Color_0": (SMALL.camera, "rgb8", lambda bgr: bgr[..., ::-1]),
    }
    with Writer1(path) as writer:
        for name, (camera, encoding, stored) in streams.items():
            infos, images = (
                writer.add_connection(f"/device_0/{name}/{topic}", f"sensor_msgs/msg/{kind}", typestore=store)
                for topic, kind in (("info/camera_info", "CameraInfo"), ("image/data", "Image"))
            )
            matrices = np.array(distortion, float), camera.matrix.ravel(), np.zeros(9), np.zeros(12)
            header, whole = make["Header"](0, make["Time"](0, 0), ""), make["RegionOfInterest"](0, 0, 0, 0, False)
            info = make["CameraInfo"](header, 144, 480, model, *matrices, 0, 0, whole)
            writer.write(infos, 1, store.serialize_ros1(info, infos.msgtype))
            for raw in frames:
                header = make["Header"](0, make["Time"](*divmod(raw.stamp_ns, 10**9)), "0")
                data = np.ascontiguousarray(stored(raw.bgr)).view(np.uint8).ravel()
                image = make["Image"](header, 144, 480, encoding, 0, len(data) // 144, data)
                # The Viewer appends a float that the message's definition does not have.
                writer.write(images, raw.stamp_ns, bytes(store.serialize_ros1(image, images.msgtype)) + bytes(4))
    return path


@pytest.mark.parametrize(
    ("name", "distortion", "model"),
    [
        ("None", (0, 0, 0, 0, 0), None),
        ("Inverse Brown Conrady", (0, 0, 0, 0, 0), None),
        ("Inverse Brown Conrady", (-0.05, 0.06, 0, 0, -0.02), "plumb_bob"),
        ("Modified Brown Conrady", (-0.05, 0.06, 0, 0, -0.02), "plumb_bob"),
        ("Brown Conrady", (0.1, -0.2, 0, 0, 0.1), "plumb_bob"),
        ("Kannala Brandt4", (-0.007, 0.04, -0.04, 0.007, 0), "equidistant"),
    ],
)
def test_a_viewer_bag_gives_its_colour_camera_with_that_lens(tmp_path, frames, name, distortion, model):
    got = list(open_recording(str(write_viewer_bag(tmp_path / "a.bag", frames, name, distortion))))
    assert all(np.array_equal(raw.bgr, truth.bgr) for raw, truth in zip(got, frames, strict=True))
    lens = got[0].calibration.lens
    assert (lens and (lens.model, lens.distortion)) == (model and (model, distortion))
    assert Preparation(Settings())(got[0]).camera == SMALL.camera
