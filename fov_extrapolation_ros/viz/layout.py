"""One frame of the video: the outputs side by side, with captions."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import cv2
import numpy as np

from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.inputs.transforms import matrix_of, nanoseconds
from fov_extrapolation_ros.viz import colours
from fov_extrapolation_ros.viz.birds_eye import around_picture, cloud_picture, grid_picture

_CAPTIONS = {
    "stereo/left/image": "Input: all that the camera sees",
    "stereo/right/image": "Right view, from the input alone",
    "wide/image": "Wide view (the camera's own part is outlined)",
    "truth": "Truth: the frame before cropping",
    "wide/uncertainty_color": f"Expected colour error: black 0, yellow {colours.WORST_COLOUR_ERROR:g}",
    "wide/source_color": "Source: green observed, blue remembered, orange imagined",
    "wide/depth_color": f"Depth: red {colours.NEAREST_M:g} m, green 10 m, dark blue {colours.FARTHEST_M:g} m",
    "wide/labels_color": "Labels (black is unknown)",
    "stereo/confidence_color": "Confidence in the right view: purple 0, yellow 1",
}
VIDEO_TOPICS = (
    *(topic for topic in _CAPTIONS if topic != "truth"),
    "wide/depth",
    "wide/camera_info",
    "around/image",
    "planner/grid",
    "objects",
    "observation",
)
_AROUND_CAPTION = "All round: hatched was never seen. Tracked things are green while observed, then purple"
_PANEL_WIDTH, _CAPTION_ROWS, _GAP, _MAP_ROWS = 784, 28, 8, 300
_BACKGROUND, _TEXT = 24, (235, 235, 235)


def compose(messages: Mapping[str, Any], unpack: Callable[[Any], np.ndarray], truth: np.ndarray | None) -> np.ndarray:
    """`messages` holds VIDEO_TOPICS. Without a truth, the right view's confidence takes its place."""
    pictures = {topic: unpack(message) for topic, message in messages.items() if hasattr(message, "encoding")}
    panels = dict(pictures) if truth is None else {**pictures, "truth": truth}
    order = list(_CAPTIONS)
    if truth is None:
        order[order.index("truth")] = order[-1]
    rows, wide_columns = pictures["wide/image"].shape[:2]
    scale = min(_PANEL_WIDTH / wide_columns, 320 / rows)
    own_columns = round(pictures["stereo/left/image"].shape[1] * scale)
    cells = [
        _cell(panels[name], _CAPTIONS[name], scale, own_columns if name == "wide/image" else 0) for name in order[:8]
    ]
    grid, info = messages["planner/grid"], messages["wide/camera_info"]
    camera = Camera.from_matrix(info.width, info.height, np.reshape(info.p, (3, 4)))
    cloud = cloud_picture(
        pictures["wide/image"], pictures["wide/depth"], camera, (_MAP_ROWS, _PANEL_WIDTH), _BACKGROUND
    )
    seen = messages["observation"]
    scene = messages["objects"].objects, _grid_from_camera(seen), nanoseconds(seen.time)
    above, around = grid_picture(grid, *scene, _MAP_ROWS), around_picture(pictures["around/image"], *scene)
    side_m = grid.info.width * grid.info.resolution
    cells.append(_cell(cloud, "The wide view as a cloud, from above and behind", 1, 0))
    cells.append(_cell(above, f"{side_m:.0f} m round the robot: white free, orange occupied, grey unknown", 1, 0))
    lines, width = [np.hstack(cells[n : n + 2]) for n in range(0, len(cells), 2)], 2 * (_PANEL_WIDTH + _GAP)
    lines.insert(-1, _cell(around, _AROUND_CAPTION, width / around.shape[1], 0, width))
    sheet = np.vstack(lines)
    return np.pad(sheet, ((0, _GAP), (0, 0), (0, 0)), constant_values=_BACKGROUND)


def _grid_from_camera(observation: Any) -> np.ndarray:
    has_odometry = bool(observation.odom_frame)
    links = (
        (observation.odom_from_base, observation.base_from_camera) if has_odometry else (observation.world_from_camera,)
    )
    return reduce(np.matmul, (np.asarray(matrix_of(each.translation, each.rotation)) for each in links))


def _cell(
    picture: np.ndarray, caption: str, scale: float, outlined_columns: int, width: int = _PANEL_WIDTH
) -> np.ndarray:
    """All panels share one scale and one centre line, so that they can be compared."""
    rows, columns = round(picture.shape[0] * scale), round(picture.shape[1] * scale)
    beyond = max(0, columns - width)
    while len(picture) > 2 * rows + 1:  # a linear filter is much faster than INTER_AREA, and skips no pixel down to 0.5
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5)
    picture = cv2.resize(picture, (columns, rows))[:, beyond // 2 :][:, :width]
    cell = np.full((_CAPTION_ROWS + rows, width + 2 * _GAP, 3), _BACKGROUND, np.uint8)
    left = (cell.shape[1] - picture.shape[1]) // 2
    cell[_CAPTION_ROWS:, left : left + picture.shape[1]] = picture
    if outlined_columns:
        left = (cell.shape[1] - outlined_columns) // 2
        cv2.rectangle(cell, (left, _CAPTION_ROWS), (left + outlined_columns, len(cell) - 1), (0, 230, 255), 1)
    cv2.putText(cell, caption, (_GAP, _CAPTION_ROWS - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.52, _TEXT, 1, cv2.LINE_AA)
    return cell
