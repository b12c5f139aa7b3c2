"""The running graph, measured from outside: the rate and the latency of its outputs."""

import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from tf2_ros import StaticTransformBroadcaster

from fov_extrapolation_ros.backends.devices import choose_device
from fov_extrapolation_ros.benchmarks.frames import ROBOT_HZ, hardware, resident_mb, slow_robot, street, to_and_fro
from fov_extrapolation_ros.benchmarks.stages import Table
from fov_extrapolation_ros.bringup.isolation import keep_to_this_machine
from fov_extrapolation_ros.bringup.processes import Process, running
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.messages.outputs import OUTPUTS
from fov_extrapolation_ros.messages.replay import KINDS, Replay
from fov_extrapolation_ros.nodes import qos
from fov_extrapolation_ros.nodes.conversion import RosBuilder, message_type
from fov_extrapolation_ros.nodes.transport import use_large_transport
from fov_extrapolation_ros.settings import PIPELINE_NODES, Settings

_WATCHED = ("narrow/depth", "wide/image", "stereo/right/image", "planner/grid")
_WATCHED_ON_A_ROBOT = ("odometry", "planner/grid", "wide/image")
_RISING_HZ, _FALLING_HZ = (10, 12, 15, 20, 30, 45, 60), (8, 6, 5, 4, 3, 2)
_TOLERATED_DROPS = 0.05


class _Camera:
    def __init__(self, namespace: str, frames: Iterator[RawFrame], watched: tuple[str, ...]) -> None:
        self.node, self._frames = rclpy.create_node("bench", namespace=namespace), frames
        self._executor, self._replay = SingleThreadedExecutor(), Replay(RosBuilder())
        self._executor.add_node(self.node)
        self._mount = StaticTransformBroadcaster(self.node)
        self._streams = {
            t: self.node.create_publisher(message_type(KINDS[t]), t, qos.stream())
            for t in ("odom", "camera_info", "image")
        }
        self._played_s = 0.0
        self._sent: dict[int, float] = {}
        self._latencies: dict[str, list[float]] = {topic: [] for topic in watched}
        for topic in watched:
            self.node.create_subscription(
                message_type(OUTPUTS[topic].kind), topic, partial(self._heard, topic), qos.stream(), raw=True
            )

    def _heard(self, topic: str, serialised: bytes) -> None:
        """Only the stamp is read, which follows CDR's four bytes, since the benchmark shares the nodes' cores."""
        seconds, nanoseconds = struct.unpack_from("=iI", serialised, 4)
        if (sent := self._sent.get(seconds * 10**9 + nanoseconds)) is not None:
            self._latencies[topic].append(time.monotonic() - sent)

    def _spin_until(self, deadline: float) -> None:
        self._executor.spin_once(timeout_sec=0)
        while (left := deadline - time.monotonic()) > 0:
            self._executor.spin_once(timeout_sec=left)

    def play(self, rate_hz: float, frames: int) -> dict[str, object]:
        self._sent.clear()
        self._latencies = {topic: [] for topic in self._latencies}
        started = time.monotonic()
        for n, raw in zip(range(frames), self._frames, strict=False):
            assert raw.calibration
            for topic, message in self._replay(raw, raw.calibration):
                if topic == "/tf_static":
                    self._mount.sendTransform(message.transforms)
                elif topic in self._streams:
                    self._sent[raw.stamp_ns] = time.monotonic()
                    self._streams[topic].publish(message)
            self._spin_until(started + (n + 1) / rate_hz)
        self._played_s = time.monotonic() - started
        self._spin_until(time.monotonic() + 0.9)  # before the planner withdraws its map, which would count twice
        answered = min(map(len, self._latencies.values()))
        medians = {
            f"{topic}_ms": round(1e3 * float(np.median(each))) for topic, each in self._latencies.items() if each
        }
        return {"dropped": round(1 - answered / frames, 3), **medians}

    def by_topic(self) -> Table:
        """Of the last `play`."""
        table: Table = {}
        for topic, seconds in self._latencies.items():
            median, late = (round(1e3 * each) for each in np.percentile(seconds or [0], [50, 95]))
            table[topic] = {"rate_hz": round(len(seconds) / self._played_s, 1), "median_ms": median, "p95_ms": late}
        return table


def _search_rates(camera: _Camera, frames: int) -> tuple[dict[int, dict[str, object]], int]:
    """The figures at each rate tried, and the highest rate that the graph keeps up with."""
    rows: dict[int, dict[str, object]] = {}

    def keeps_up(rate_hz: int) -> bool:
        rows[rate_hz] = camera.play(rate_hz, frames)
        return float(str(rows[rate_hz]["dropped"])) < _TOLERATED_DROPS

    highest = 0
    for rate_hz in _RISING_HZ:
        if not keeps_up(rate_hz):
            break
        highest = rate_hz
    if highest:
        return rows, highest
    for rate_hz in _FALLING_HZ:
        if keeps_up(rate_hz):
            return rows, rate_hz
    return rows, 0


def _in_each_layout(
    settings: Settings, camera_in: Callable[[str], _Camera], measure: Callable[[str, _Camera], Table]
) -> Table:
    keep_to_this_machine()
    use_large_transport()
    rclpy.init()
    table: Table = {}
    for layout, executables in (("one process", ["pipeline"]), ("one each", PIPELINE_NODES)):
        namespace = "/" + layout.replace(" ", "_")
        camera = camera_in(namespace)
        with running(Process(each, namespace, asdict(settings)) for each in executables) as processes:
            while camera.play(2, 4)["dropped"]:
                if any(process.poll() is not None for process in processes):
                    raise InputError("a node ended: the lines above say why")
            table |= measure(layout, camera)
            table.setdefault(layout, {})["resident_mb"] = sum(resident_mb(each.pid) for each in processes)
        camera.node.destroy_node()
    rclpy.shutdown()
    return table | {"hardware": hardware(choose_device(settings.device))}


def measure_live(settings: Settings, frames: int, rows: int) -> Table:
    """The street, played at several rates to find the highest that the graph keeps up with."""

    def measure(layout: str, camera: _Camera) -> Table:
        camera.play(4, settings.max_keyframes + 3)
        tried, highest = _search_rates(camera, frames)
        table = {f"{layout}, {rate_hz} Hz": row for rate_hz, row in tried.items()}
        return table | {f"{layout}, 100 Hz": camera.play(100, 5 * frames), layout: {"highest_rate_hz": highest}}

    pictures = street(rows)
    return _in_each_layout(settings, lambda namespace: _Camera(namespace, to_and_fro(pictures), _WATCHED), measure)


def measure_robot(settings: Settings, frames: int) -> Table:
    """A slow robot's camera, played in real time."""

    def camera_in(namespace: str) -> _Camera:
        return _Camera(namespace, to_and_fro(pictures, 10**9 // ROBOT_HZ), _WATCHED_ON_A_ROBOT)

    def measure(layout: str, camera: _Camera) -> Table:
        camera.play(ROBOT_HZ, 2 * len(pictures))  # the memory fills
        camera.play(ROBOT_HZ, frames)
        return {f"{layout}, {topic}": row for topic, row in camera.by_topic().items()}

    pictures = slow_robot()
    return _in_each_layout(settings, camera_in, measure)
