"""The planner's outputs as standard messages."""

from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.poses import rigid
from fov_extrapolation_ros.mapping.grid import BEAMS
from fov_extrapolation_ros.messages.builder import Builder
from fov_extrapolation_ros.messages.points import points_message
from fov_extrapolation_ros.stages.planner import Surroundings

POINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("label", "<u4"), ("uncertainty", "<f4")])


def cloud_message(build: Builder, around: Surroundings) -> Any:
    points = np.rec.fromarrays([*around.obstacles.T, around.points.labels, around.points.error_m], dtype=POINT)
    return points_message(build, build.header(around.frame.stamp_ns, around.cloud_frame), points)


def grid_message(build: Builder, around: Surroundings) -> Any:
    info = build.make(
        "nav_msgs/MapMetaData",
        map_load_time=build.time(around.frame.stamp_ns),
        resolution=around.cell_m,
        width=around.grid.shape[1],
        height=around.grid.shape[0],
        origin=build.pose(rigid(np.eye(3), around.grid_corner)),
    )
    header = build.header(around.frame.stamp_ns, around.grid_frame)
    return build.make("nav_msgs/OccupancyGrid", header=header, info=info, data=around.grid.ravel())


def scan_message(build: Builder, around: Surroundings) -> Any:
    step = 2 * np.pi / BEAMS
    return build.make(
        "sensor_msgs/LaserScan",
        header=build.header(around.frame.stamp_ns, around.scan_frame),
        angle_min=-np.pi,
        angle_max=np.pi - step,
        angle_increment=step,
        time_increment=0.0,
        scan_time=0.0,
        range_min=0.0,
        range_max=around.scan_range_m,
        ranges=around.ranges_m,
        intensities=np.zeros(0, np.float32),
    )
