"""Inputs that need more than one message to make sense."""

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: run scripts/test")

from support import SMALL, frames_of, psnr
from video_support import packets_of

from fov_extrapolation_ros.geometry.poses import BODY_FROM_OPTICAL, rigid
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.nodes.conversion import RosBuilder, unpack
from fov_extrapolation_ros.nodes.depth_pose import DepthPoseNode
from fov_extrapolation_ros.nodes.pose_input import LiveTransforms

BUILD = RosBuilder()


def test_video_is_answered_from_its_next_keyframe_although_frames_are_skipped(probe):
    probe.start("stereo_view", networks=False)
    probe.be_a_camera(image="sensor_msgs/CompressedImage")
    probe.listen("stereo/left/image")
    probe.await_nodes(1)
    frames, answers = frames_of(range(104, 112)), probe.heard["stereo/left/image"]
    for n, packet in packets_of([raw.bgr for raw in frames])[2:]:
        header, data = BUILD.header(frames[n].stamp_ns, frames[n].frame_id), np.frombuffer(packet, np.uint8)
        probe.send(frames[n], without=["image"])
        probe.publishers["image"].publish(
            BUILD.make("sensor_msgs/CompressedImage", header=header, format="h264", data=data)
        )
        probe.spin(0.02)
    probe.until(lambda: answers and stamp_ns(answers[-1]) == frames[-1].stamp_ns)
    truths = {raw.stamp_ns: raw.bgr for raw in frames[4:]}
    assert all(psnr(unpack(each), truths[stamp_ns(each)]) > 32 for each in answers)


def test_kitti2bags_odometry_bags_get_their_pose_and_the_missing_links(probe):
    probe.be_a_camera()
    probe.host(DepthPoseNode, "-p", "networks:=false", active=True)
    probe.listen("odometry")
    transforms = LiveTransforms(probe.node)
    probe.await_nodes(1)
    for n, raw in enumerate(frames_of(range(104, 108), pose=None, frame_id="camera_color_left")):
        link = BUILD.link(raw.stamp_ns, "world", "camera_left", rigid(np.eye(3), [0, 0, n]))
        probe.broadcasters["/tf"].sendTransform(link)
        info = BUILD.camera_info(BUILD.header(raw.stamp_ns, raw.frame_id), SMALL.camera, -0.06)
        probe.step(raw, change=lambda topic, message, info=info: info if topic == "camera_info" else message)
    probe.until(lambda: probe.statuses["depth_pose"]["pose_source"] == "TF from odom")
    truth = rigid(BODY_FROM_OPTICAL[:3, :3], [3, 0.06, 0])
    np.testing.assert_allclose(transforms.lookup("odom", "camera_color_left", None)[1], truth, atol=1e-9)
