"""Parameters, QoS, time and faults, on nodes inside the test's own process."""

import subprocess
import sys
from dataclasses import fields
from unittest import mock

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: run scripts/test")

import torch
from rclpy.qos import ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Empty
from support import ROOT

from fov_extrapolation_ros.bringup.graph import plan
from fov_extrapolation_ros.bringup.processes import Process
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.nodes.conversion import RosBuilder
from fov_extrapolation_ros.nodes.depth_pose import DepthPoseNode
from fov_extrapolation_ros.nodes.main import BROKEN
from fov_extrapolation_ros.nodes.one_process import follower
from fov_extrapolation_ros.nodes.planner import PlannerNode
from fov_extrapolation_ros.nodes.stage_node import MOST_FAILURES
from fov_extrapolation_ros.nodes.stereo_view import StereoViewNode
from fov_extrapolation_ros.settings import Settings

RELEASED_FILE = ROOT / "test/data/pipeline-0.1.0.yaml"


def test_a_released_file_serves_every_node_and_each_declares_only_its_own(probe, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(RELEASED_FILE.read_text().replace("map_size: 40.0", "map_size: 8").replace("0.54", "0.1"))
    nodes = [probe.host(kind, "--params-file", str(path)) for kind in (PlannerNode, StereoViewNode, DepthPoseNode)]
    names = {each.name for each in fields(Settings)}
    planner, stereo_view, depth_pose = (set(node.get_parameters_by_prefix("")) & names for node in nodes)
    assert "map_size" in planner - stereo_view - depth_pose and not planner & {"hfov", "crop", "device"}
    assert "baseline" in stereo_view - planner - depth_pose
    assert "pose_timeout" in depth_pose - planner - stereo_view
    assert (nodes[0].get_parameter("map_size").value, nodes[1].get_parameter("baseline").value) == (8.0, 0.1)


def test_a_launch_argument_beats_the_files_section_for_that_node(probe, tmp_path):
    path = tmp_path / "mine.yaml"
    own = f"{probe.namespace}/planner: {{ros__parameters: {{map_size: 20.0, cell_size: 5e-2}}}}\n"
    path.write_text(RELEASED_FILE.read_text() + own)
    process = plan({"params_file": str(path), "map_size": "8", "namespace": probe.namespace}).nodes[-1]
    node = probe.host(PlannerNode, *process.ros_arguments)
    assert (node.get_parameter("map_size").value, node.settings.cell_size) == (8.0, 0.05)
    assert not node.get_parameters_by_prefix("launch")


def test_a_qos_override_changes_only_its_own_topic(probe):
    first = f"{probe.namespace}/planner/obstacles"
    node = probe.host(PlannerNode, "-p", f"qos_overrides.{first}.publisher.reliability:=best_effort", active=True)
    ends = [*node.publishers, *node.subscriptions]
    assert [end.topic_name for end in ends if end.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT] == [first]


def test_simulated_time_is_followed_without_waking_the_executor(probe):
    topic = f"{probe.namespace}/clock"
    node = probe.host(PlannerNode, "-p", "use_sim_time:=true", "-r", f"/clock:={topic}")
    ticks = probe.node.create_publisher(Clock, topic, 1)
    probe.until(ticks.get_subscription_count)
    for time_ns in range(1, 21):
        ticks.publish(Clock(clock=RosBuilder().time(time_ns)))
        probe.spin(0.01)
    assert node.get_clock().now().nanoseconds == 0
    probe.until(lambda: node.now_ns() == 20)


def test_a_callback_that_fails_costs_only_its_message(probe):
    node = probe.host(PlannerNode, active=True)
    node.create_subscription(Empty, "fragile", mock.Mock(side_effect=ValueError("a malformed message")), 1)
    publisher = probe.node.create_publisher(Empty, "fragile", 1)
    probe.until(publisher.get_subscription_count)
    publisher.publish(Empty())
    probe.until(lambda: probe.statuses.get("planner", {}).get("refused") == "1")
    assert probe.statuses["planner"]["message"] == "a malformed message"


def fail(probe, node, error, times):
    node.answer = mock.Mock(side_effect=error)
    for count in range(1, times + 1):
        node.inbox.put(None)
        probe.until(lambda count=count: node.answer.call_count == count)


def test_errors_that_pass_cost_only_their_frames_and_bad_input_never_ends_a_node(probe):
    node = probe.host(PlannerNode, active=True)
    for _ in range(2):
        fail(probe, node, torch.OutOfMemoryError("CUDA"), MOST_FAILURES - 1)
        fail(probe, node, None, 1)
    fail(probe, node, InputError("a wrong encoding"), MOST_FAILURES + 1)
    node.is_ready = mock.Mock(side_effect=ValueError("a malformed message"))
    node.inbox.put(None)
    probe.until(lambda: probe.statuses.get("planner", {}).get("refused") == str(3 * MOST_FAILURES))
    assert probe.statuses["planner"]["frames"] == "2" and not node.is_broken


STICKY_ERROR = """
from unittest import mock
from fov_extrapolation_ros.nodes import main, planner

def load(node):
    node.answer = mock.Mock(side_effect=RuntimeError("CUDA error: illegal memory access"))
    node.create_timer(0.02, lambda: node.inbox.put(None))

planner.PlannerNode.load = load
main.planner()
"""


def test_a_node_that_fails_on_every_frame_ends_so_that_launch_starts_it_again():
    done = subprocess.run([sys.executable, "-c", STICKY_ERROR], capture_output=True, text=True, timeout=90)
    assert done.returncode == BROKEN and "frames in a row have failed" in done.stderr


def test_a_missing_ros_package_is_one_line_that_names_it(tmp_path, monkeypatch):
    (tmp_path / "cv_bridge.py").write_text("raise ModuleNotFoundError(name='cv_bridge')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("ROS_DISTRO", "jazzy")
    process = Process("player", "/missing").start(stderr=subprocess.PIPE, text=True)
    assert process.communicate(timeout=90)[1].splitlines() == [
        "error: cv_bridge is not installed: sudo apt install ros-jazzy-cv-bridge"
    ]
    assert process.returncode == 1


def test_in_one_process_a_node_shares_the_image_unless_its_settings_ask_for_another(probe):
    leader = probe.host(DepthPoseNode)
    options = {"namespace": probe.namespace}
    assert follower("stereo_view", leader, cli_args=["--ros-args", "-p", "crop:=0.5"], **options) is None
    probe.hosted.append(
        node := follower("stereo_view", leader, cli_args=["--ros-args", "-p", "baseline:=0.1"], **options)
    )
    assert node.settings.baseline == 0.1
