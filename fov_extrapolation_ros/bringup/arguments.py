"""The launch file's arguments: a few of its own, and every setting."""

import difflib
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.topics import DEFAULT_IMAGE, DEFAULT_ODOM
from fov_extrapolation_ros.settings import PlayerSettings

SETTINGS = {each.name: each for each in fields(PlayerSettings)}
# Each has a default and a description. An empty one keeps the parameter file's value.
ARGUMENTS = {
    "image": ("", f"Topic of images or video packets, also in a bag given as `source`. Empty: {DEFAULT_IMAGE}."),
    "camera_info": ("", "CameraInfo topic. Empty: the one beside the image."),
    "odom": ("", f"Odometry topic; TF is used while it is silent. Empty: {DEFAULT_ODOM}."),
    "isolate": ("true", "With `source`: keep the replay on this machine, and off /tf, /clock and the topics above."),
    "rviz": ("false", "Open RViz with every output on display."),
    "namespace": ("fov", "Namespace of the nodes and their outputs."),
    "params_file": ("", "The nodes' parameter file."),
    "single_process": ("false", "Run the nodes in one process instead of one each."),
    "respawn": ("true", "Start a node again when it dies."),
    "use_sim_time": ("", "Follow /clock. The player then publishes it."),
    "log_level": ("info", "debug, info, warn, error or fatal."),
    **{name: ("", each.metadata["description"]) for name, each in SETTINGS.items()},
}
_LAUNCHS_OWN = ("launch-prefix", "launch-prefix-filter", "emulate_tty", "sigterm_timeout", "sigkill_timeout")


def refuse_unknown(names: Iterable[str]) -> None:
    """Launch itself would pass over a misspelt argument."""
    for name in names:
        if name not in ARGUMENTS and name not in _LAUNCHS_OWN:
            close = difflib.get_close_matches(name, ARGUMENTS, 1)
            advice = f"did you mean `{close[0]}`?" if close else "--show-args lists them"
            raise InputError(f"there is no launch argument `{name}`: {advice}")


def parsed(name: str, text: str, kind: type) -> Any:
    """Text stays text, even a file called 0005, which launch would read as a number."""
    try:
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number such as 0.5"}[kind]
        raise InputError(f"{name}:={text} cannot be read: give {wanted}") from None
