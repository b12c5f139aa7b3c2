"""Every setting, declared once. ROS parameters, the YAML check and the docs' table come from here."""

import difflib
import math
import re
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any

from fov_extrapolation_ros.errors import InputError

MAX_KEYFRAMES = 24
CAR_CAMERA_HEIGHT_M, _LOWEST_CAMERA_M = 1.65, 0.02
_FEWEST_CELLS, _MOST_CELLS = 10, 1000
PIPELINE_NODES = ("depth_pose", "aggregator", "stereo_view", "planner")
CAMERA_NODES = ("depth_pose", "aggregator", "stereo_view")
_IMAGE_READERS, _POSE_READERS, _PLANNER = (*CAMERA_NODES, "player"), ("depth_pose", "player"), ("planner",)
# Launch sends settings as `launch.NODE.NAME`, since ROS lets a file's section for a node beat any later `/**`.
LAUNCH_PREFIX = "launch"
OWN_TO_ROS = ("use_sim_time", "qos_overrides", "start_type_description_service")


def setting(
    default: Any,
    description: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    nodes: tuple[str, ...] = (*PIPELINE_NODES, "player"),
) -> Any:
    """`nodes` are those that use the setting, and so declare it as a parameter."""
    metadata = {"description": description, "limits": limits, "choices": choices, "nodes": nodes}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Checked:
    """Refuses, by name, a value of the wrong type or outside its limits."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            object.__setattr__(self, declared.name, _checked(declared, getattr(self, declared.name)))


@dataclass(frozen=True)
class Settings(Checked):
    device: str = setting(
        "auto", "`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU that agrees with the CPU.", nodes=CAMERA_NODES
    )
    backend: str = setting(
        "auto",
        "`auto` is the fastest for the device; `eager` is plain float32 PyTorch.",
        choices=("auto", "eager"),
        nodes=CAMERA_NODES,
    )
    networks: bool = setting(True, "False runs by geometry alone, as a baseline.", nodes=CAMERA_NODES)
    scene_network: str = setting(
        "auto",
        "The network for depth and labels; `auto` is `large` on a GPU and for photos, and else `small`.",
        choices=("auto", "small", "large"),
        nodes=("depth_pose", "stereo_view"),
    )
    depth_model: str = setting(
        "",
        "An ONNX file whose relative inverse depth replaces that network's shape.",
        nodes=("depth_pose", "stereo_view"),
    )
    wide_network: bool = setting(
        True, "False leaves the wide view to geometry, which is faster and blurs the unseen.", nodes=("aggregator",)
    )
    wide_network_rate: float = setting(
        6.0,
        "Most runs a second of the wide view's network, whose result is warped to the frames between.",
        (0.5, 1000.0),
        nodes=("aggregator",),
    )
    look_ahead: float = setting(
        0.5, "Seconds by which `ahead/…` lies in the future.", (0.01, 3.0), nodes=("aggregator",)
    )
    weights: str = setting("", "A folder that `train` wrote, used instead of the shipped weights.", nodes=CAMERA_NODES)
    crop: float = setting(1.0, "Share of the image's width that is kept, centred.", (0.1, 1.0), nodes=_IMAGE_READERS)
    max_height: int = setting(480, "Taller images are scaled down to this many rows.", (64, 2160), nodes=_IMAGE_READERS)
    calibration: str = setting("", "A camera calibration file, used instead of CameraInfo.", nodes=_IMAGE_READERS)
    rectify: str = setting(
        "auto",
        "Whether to undo the lens distortion; `auto` judges by CameraInfo and topic.",
        choices=("auto", "always", "never"),
        nodes=_IMAGE_READERS,
    )
    hfov: float = setting(
        0.0,
        "Horizontal field of view in degrees, used instead of CameraInfo; 0 is unset.",
        (0, 170),
        nodes=_IMAGE_READERS,
    )
    mask: str = setting(
        "",
        "A picture of the raw image's shape: black where the robot's own body is, and white elsewhere.",
        nodes=_IMAGE_READERS,
    )
    fps: float = setting(
        0.0,
        "Frame rate of pictures or video that carry no times; 0 is unset, which plays them at 10.",
        (0, 1000),
        nodes=("player",),
    )
    fov_scale: float = setting(
        2.0, "Width of the wide image over the width of the input.", (1.0, 3.0), nodes=("depth_pose", "aggregator")
    )
    max_keyframes: int = setting(
        12, "Earlier frames that the memory holds.", (3, MAX_KEYFRAMES), nodes=("depth_pose", "aggregator")
    )
    camera_height: float = setting(
        0.0,
        "Metres above the ground, which set the scale without odometry; 0 is unset.",
        (0.0, 100.0),
        nodes=CAMERA_NODES,
    )
    camera_pitch: float = setting(
        0.0, "Degrees that the camera looks down, where TF does not say.", (-45, 90), nodes=CAMERA_NODES
    )
    world_frame: str = setting(
        "fov_odom", "The frame of the refined pose, broadcast as a child of the camera's frame.", nodes=PIPELINE_NODES
    )
    pose_timeout: float = setting(
        0.6, "Seconds that an image waits for its odometry or TF.", (0.0, 5.0), nodes=_POSE_READERS
    )
    odom_frame: str = setting(
        "", "The fixed frame in which TF gives the robot's pose; empty takes `odom` or the root.", nodes=_POSE_READERS
    )
    base_frame: str = setting(
        "", "The robot's frame; empty takes the odometry's child, or `base_link` in TF.", nodes=_IMAGE_READERS
    )
    baseline: float = setting(
        0.54,
        "Metres to the right view; negative is to the left. It can change while running.",
        (-2.0, 2.0),
        nodes=("stereo_view",),
    )
    cameras: str = setting(
        "", "Names of several cameras, such as `front,rear`, whose percepts go into one grid.", nodes=_PLANNER
    )
    map_size: float = setting(40.0, "Metres along each side of the planner's grid.", (1.0, 200.0), nodes=_PLANNER)
    cell_size: float = setting(0.2, "Metres along each side of its cells.", (0.01, 2.0), nodes=_PLANNER)
    obstacle_min_height: float = setting(
        0.3, "Metres above the ground from which something is an obstacle.", (0.01, 5.0), nodes=_PLANNER
    )
    obstacle_max_height: float = setting(
        2.2, "Metres above the ground from which the robot fits under it.", (0.05, 20.0), nodes=_PLANNER
    )
    free_timeout: float = setting(
        3.0, "Seconds after which free space that is out of view is unknown again.", (0.0, 3600.0), nodes=_PLANNER
    )
    map_timeout: float = setting(
        1.0, "Seconds without input after which the map is withdrawn.", (0.1, 3600.0), nodes=_PLANNER
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_radians(self.hfov)
        camera_names(self.cameras)
        if 0 < self.camera_height < _LOWEST_CAMERA_M:
            raise InputError(f"`camera_height` is {self.camera_height}: give {_LOWEST_CAMERA_M} metres or more, or 0")
        if not _FEWEST_CELLS <= self.map_size / self.cell_size <= _MOST_CELLS:
            raise InputError(
                f"`map_size` over `cell_size` is {self.map_size / self.cell_size:.0f}: "
                f"keep it from {_FEWEST_CELLS} to {_MOST_CELLS}"
            )
        if self.obstacle_min_height >= self.obstacle_max_height:
            raise InputError(
                "`obstacle_min_height` is not below `obstacle_max_height`, so nothing would be an obstacle: lower it"
            )

    @property
    def assumed_camera_height(self) -> float:
        """For guesses, which give no scale."""
        return self.camera_height or CAR_CAMERA_HEIGHT_M


@dataclass(frozen=True)
class PlayerSettings(Settings):
    source: str = setting("", "A bag, a KITTI or TUM folder, a video, images, or `synthetic[-room][:SEED]`.")
    image_topic: str = setting("", "The bag's image topic, if it has several.")
    camera_info_topic: str = setting("", "The bag's CameraInfo topic, if it has several.")
    odom_topic: str = setting("", "The bag's odometry topic, if it has several.")
    rate: float = setting(1.0, "Speed of playing; 1 is real time.", (0.01, 100.0))
    loop: bool = setting(False, "Start again at the end.")
    listeners: int = setting(1, "Subscribers to the image that are waited for before the first frame.", (0, 100))
    video: str = setting("", "Write the outputs to this MP4. Each frame then waits for its answers.")


def _checked(declared: Field[Any], value: Any) -> Any:
    kind = type(declared.default)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        wanted = {float: "a number", int: "a whole number", bool: "true or false", str: "text"}[kind]
        raise InputError(f"`{declared.name}` is {value!r}: give {wanted}, such as {declared.default!r}")
    limits = declared.metadata["limits"]
    if limits and not limits[0] <= value <= limits[1]:
        raise InputError(f"`{declared.name}` is {value}: give a value from {limits[0]} to {limits[1]}")
    if (choices := declared.metadata["choices"]) and value not in choices:
        raise InputError(f"`{declared.name}` is {value!r}: choose from {', '.join(choices)}")
    return value


def refuse_radians(hfov: float) -> None:
    if 0 < hfov <= math.pi:
        raise InputError(
            f"`hfov` is {hfov}, which looks like radians: give degrees ({math.degrees(hfov):.1f}), "
            "or a calibration file for a lens that really is so narrow"
        )


def listed(text: str) -> list[str]:
    """The items of `a,b`, `a, b` or `[a, b]`."""
    return re.findall(r"[^][,\s]+", text)


def camera_names(text: str) -> list[str]:
    names = listed(text)
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in names):
        raise InputError(f"`cameras` is {text!r}: give different names of letters and digits, such as front,rear")
    return names


def describe(name: str) -> str:
    return str(next(each for each in fields(Settings) if each.name == name).metadata["description"])


def refuse_unknown(names: Mapping[str, Any], declared: type[Checked]) -> None:
    known = [each.name for each in fields(declared)]
    for name in map(str, names):
        if name not in known and name.split(".")[0] not in OWN_TO_ROS:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(known)}"
            raise InputError(f"there is no setting `{name}`: {advice}")
