"""Starts the pipeline's nodes and, if asked, the player and RViz."""

from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.logging import launch_config
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from fov_extrapolation_ros.inputs.topics import DEFAULT_IMAGE, DEFAULT_ODOM, info_topic_beside
from fov_extrapolation_ros.settings import PIPELINE_NODES, describe

PACKAGE = "fov_extrapolation_ros"
SHARE = Path(get_package_share_directory(PACKAGE))
LAYOUT = SHARE / "rviz" / "pipeline.rviz"
# Left empty, these keep the parameter file's value.
SETTINGS = {"crop": float, "device": str, "backend": str, "weights": str, "calibration": str, "hfov": float}
ARGUMENTS = {
    "source": ("", "Play this bag, KITTI folder, video, folder of images, or `synthetic`. Empty: only listen."),
    "image": ("", f"Image or CompressedImage topic, also in a bag given as `source`. Empty: {DEFAULT_IMAGE}."),
    "camera_info": ("", "CameraInfo topic. Empty: the one beside the image."),
    "odom": ("", f"Odometry topic; TF is used while it is silent. Empty: {DEFAULT_ODOM}."),
    **{name: ("", describe(name)) for name in SETTINGS},
    "video": ("", "With `source`: write the outputs to this MP4, then exit."),
    "loop": ("false", "With `source`: start again at the end."),
    "rviz": ("false", "Open RViz with every output on display."),
    "namespace": ("fov", "Namespace of the nodes and their outputs."),
    "params_file": (str(SHARE / "config" / "pipeline.yaml"), "The nodes' parameter file."),
    "single_process": ("false", "Run the nodes in one process instead of one each."),
    "use_sim_time": ("false", "Follow /clock. The player then publishes it."),
    "log_level": ("info", "debug, info, warn, error or fatal."),
}


def _flag(given: dict[str, str], name: str) -> bool:
    if given[name].lower() not in ("true", "1", "false", "0"):
        raise ValueError(f"{name}:={given[name]} is neither true nor false")
    return given[name].lower() in ("true", "1")


def _typed(name: str, text: str, kind: type = str) -> Any:
    """Text stays text, even a file called 0005. Launch would otherwise read it as YAML."""
    try:
        return ParameterValue(text, value_type=str) if kind is str else kind(text)
    except ValueError:
        raise ValueError(f"{name}:={text} is not a number: give one such as 0.5") from None


def _stop_all_on_failure(event: Any, context: LaunchContext) -> list[Shutdown]:
    """A node that refused its settings ends the launch. One that was killed leaves the others running."""
    return [Shutdown(reason="a node could not start")] if event.returncode == 1 and not context.is_shutdown else []


def _nodes(context: LaunchContext) -> list[Node]:
    given = {name: context.launch_configurations[name] for name in ARGUMENTS}
    if not Path(given["params_file"]).is_file():
        raise FileNotFoundError(f"params_file:={given['params_file']} does not exist: check the path")
    if given["video"] and not given["source"]:
        raise ValueError("video:= films a recording: give source:= too")
    namespace, image = given["namespace"].strip("/"), given["image"] or DEFAULT_IMAGE
    topics = {"image": image, "camera_info": given["camera_info"] or info_topic_beside(image)}
    topics["odom"] = given["odom"] or DEFAULT_ODOM
    world_frame = f"{namespace.replace('/', '_') or 'fov'}_odom"
    clock = {"use_sim_time": _flag(given, "use_sim_time")}
    overrides = {name: _typed(name, given[name], kind) for name, kind in SETTINGS.items() if given[name]}
    overrides["world_frame"] = world_frame

    def node(name: str, own: dict[str, Any], on_exit: Any = _stop_all_on_failure) -> Node:
        return Node(
            package=PACKAGE,
            executable=f"{name}_node",
            namespace=f"/{namespace}",
            parameters=[given["params_file"], clock | overrides | own],
            remappings=[(role, "/" + topic.lstrip("/")) for role, topic in topics.items()],
            ros_arguments=["--log-level", given["log_level"]],
            output="screen",
            on_exit=on_exit,
        )

    # The player turns these into CameraInfo, after it has cut off any black bars.
    optics = {name: overrides.pop(name) for name in ("calibration", "hfov") if given["source"] and name in overrides}
    nodes = [node(name, {}) for name in (["pipeline"] if _flag(given, "single_process") else PIPELINE_NODES)]
    if given["source"]:
        texts = {"source": given["source"], "video": given["video"]} | {f"{role}_topic": given[role] for role in topics}
        own = {name: _typed(name, text) for name, text in texts.items() if text}
        own |= optics | {"loop": _flag(given, "loop"), "listeners": 3}
        nodes.append(node("player", own, [Shutdown(reason="filmed")] if given["video"] else _stop_all_on_failure))
    if _flag(given, "rviz"):
        # RViz takes its topics and frames from the layout alone, so it gets a copy for this namespace.
        layout = Path(launch_config.log_dir, f"{world_frame}.rviz")
        text = LAYOUT.read_text().replace("/fov/", f"/{namespace}/".replace("//", "/"))
        layout.write_text(text.replace("fov_odom", world_frame))
        nodes.append(Node(package="rviz2", executable="rviz2", arguments=["-d", str(layout)], parameters=[clock]))
    return nodes


def generate_launch_description() -> LaunchDescription:
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_nodes)])
