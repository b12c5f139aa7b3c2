"""What the benchmarks play, and on what."""

import os
import platform
import re
import resource
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch

from fov_extrapolation_ros.datasets.synthetic.drive import SyntheticDrive, SyntheticRoom
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.frames import RawFrame
from fov_extrapolation_ros.recordings.recording import PERIOD_NS, START_NS

_KITTI = Camera.from_hfov(1242, 375, 81.4)
ROBOT_HZ = 30
_ROBOT = SyntheticRoom(camera=Camera.from_hfov(640, 480, 70), rate_hz=ROBOT_HZ, speed_m_s=0.3)
_STRETCH = range(10, 50)


def street(rows: int = _KITTI.height) -> list[RawFrame]:
    """A straight stretch of the synthetic drive, in KITTI's shape."""
    return list(SyntheticDrive(camera=_KITTI.with_rows(rows)).recording(_STRETCH))


def slow_robot() -> list[RawFrame]:
    """Three seconds in the synthetic room."""
    return list(_ROBOT.recording(range(3 * ROBOT_HZ)))


def to_and_fro(frames: list[RawFrame], period_ns: int = PERIOD_NS) -> Iterator[RawFrame]:
    """An endless drive with no jump in time or place."""
    cycle = frames + frames[-2:0:-1]
    return (replace(cycle[n % len(cycle)], stamp_ns=START_NS + n * period_ns) for n in count())


def resident_mb(process_id: int) -> int:
    return int(Path(f"/proc/{process_id}/statm").read_text().split()[1]) * resource.getpagesize() // 2**20


def hardware(device: torch.device) -> dict[str, object]:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", described)
    gpu = {"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}
    return {"cpu": name[1] if name else platform.machine(), "cores": os.cpu_count(), "torch": torch.__version__, **gpu}
