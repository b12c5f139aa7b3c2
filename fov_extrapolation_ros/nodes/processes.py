"""Nodes as child processes, where there is no `ros2 launch`."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any


def keep_to_this_machine() -> None:
    """In a domain of its own, so that no robot hears a replay."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
    os.environ.pop("ROS_STATIC_PEERS", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"


def command_for(
    executable: str, namespace: str, parameters: Mapping[str, Any], remaps: Sequence[str] = ()
) -> list[str]:
    program = f"from fov_extrapolation_ros.nodes.main import {executable}; {executable}()"
    words = [sys.executable, "-c", program, "--ros-args", "-r", f"__ns:={namespace}", *remaps]
    for name, value in parameters.items():
        if value != "":
            words += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]  # JSON is YAML that keeps text as text
    return words


@contextmanager
def running(nodes: Mapping[str, Mapping[str, Any]], namespace: str) -> Iterator[list["subprocess.Popen[bytes]"]]:
    """`nodes` holds each executable's parameters."""
    processes = [subprocess.Popen(command_for(name, namespace, parameters)) for name, parameters in nodes.items()]
    try:
        yield processes
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
