"""ROS parameter files, read and checked the same way for `--config` and for launch."""

import difflib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.settings import OWN_TO_ROS, PIPELINE_NODES, PlayerSettings, Settings, refuse_unknown
from fov_extrapolation_ros.yaml_files import parse_yaml, read_text

_WILDCARDS = ("**", "*")
_NODES = (*PIPELINE_NODES, "player")
# Other packages' nodes have parameters of these names too, so they say nothing about whose section it is.
_COMMON_NAMES = {
    "backend", "base_frame", "calibration", "device", "fps", "mask", "odom_frame", "weights", "world_frame",
}  # fmt: skip
# Earlier releases' pipeline.yaml wrote "unset" as 1.65. Only its comment tells a copy of it from a typed height.
_UNSET_HEIGHT = re.compile(
    r"((?:ground-plane guess|any value but the default sets the scale)\. From 0\.02 to 100\.\s+camera_height: )1\.65\b"
)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Section:
    namespace: str  # without outer slashes; it may hold wildcards
    node: str
    values: dict[str, Any]

    def is_in(self, namespace: str) -> bool:
        """A section without a namespace holds in any."""
        patterns = (self.namespace, f"{self.namespace}/*") if self.node == "**" else (self.namespace,)
        return not self.namespace or any(fnmatchcase(namespace.strip("/"), each) for each in patterns)


def load_settings(parameter_file: Path | None, **overrides: Any) -> Settings:
    """The defaults, then the file, then each override that is not None."""
    values = read_parameter_file(parameter_file) if parameter_file else {}
    return Settings(**values | {name: value for name, value in overrides.items() if value is not None})


def read_parameter_file(path: Path) -> dict[str, Any]:
    """The settings for one process that runs every stage. Other packages' sections are passed over."""
    sections = _our_sections(path, None)
    return _settings_in(path, sections, _WILDCARDS) | _settings_in(path, sections, PIPELINE_NODES)


def read_node_parameters(path: Path, namespace: str) -> dict[str, dict[str, Any]]:
    """The settings of each pipeline node and of `player`, for launch. `qos_overrides` and the like are left out."""
    sections = _our_sections(path, namespace)
    shared = _settings_in(path, sections, _WILDCARDS)
    return {node: shared | _settings_in(path, sections, (node,)) for node in _NODES}


def _settings_in(path: Path, sections: list[_Section], nodes: tuple[str, ...]) -> dict[str, Any]:
    """A section that names its namespace overrides one that does not."""
    general: dict[str, Any] = {}
    specific: dict[str, Any] = {}
    for section in (each for each in sections if each.node in nodes):
        found = specific if section.namespace.strip("*") else general
        for name, value in section.values.items():
            if found.setdefault(name, value) is not value and found[name] != value:
                raise InputError(f"{path} gives `{name}` two values: set it once, under `/**:`")
    return general | specific


def _our_sections(path: Path, namespace: str | None) -> list[_Section]:
    text, unset = _UNSET_HEIGHT.subn(r"\g<1>0.0", read_text(path))
    if unset:
        _log.warning("%s has the old default `camera_height`, which is unset: to mean 1.65 m, delete its comment", path)
    ours = []
    for section in _sections(path, parse_yaml(text, path), ()):
        if section.node not in (*_WILDCARDS, *_NODES):
            _refuse_misspelt(path, section)
        elif namespace is None or section.is_in(namespace):
            refuse_unknown(section.values, PlayerSettings if section.node == "player" else Settings)
            ours.append(section)
    if not ours:
        raise InputError(f"{path} sets nothing for this pipeline: put the settings under `/**:` and `ros__parameters:`")
    return ours


def _sections(path: Path, tree: dict[str, Any], above: tuple[str, ...]) -> Iterator[_Section]:
    for key, branch in tree.items():
        if key == "ros__parameters" and above and isinstance(branch or {}, dict):
            namespace, _, node = "/".join(each.strip("/") for each in above).rpartition("/")
            own = {str(name): value for name, value in (branch or {}).items()}
            values = {name: value for name, value in own.items() if name.split(".")[0] not in OWN_TO_ROS}
            yield _Section(namespace.strip("/"), node, values)
        elif isinstance(branch, dict):
            yield from _sections(path, branch, (*above, str(key)))
        elif branch is not None:
            raise InputError(
                f"{path} has `{key}` {f'under `{above[-1]}`' if above else 'at its top'}, where ROS ignores it: "
                "put the settings under `/**:` and `ros__parameters:`, indented further than both"
            )


def _refuse_misspelt(path: Path, section: _Section) -> None:
    """Another package's section has a name and parameters of its own."""
    names, settings = set(section.values), {each.name for each in fields(Settings)}
    close = difflib.get_close_matches(section.node.lower(), _NODES, 1, 0.75)
    if (close and names & {each.name for each in fields(PlayerSettings)}) or (
        names <= settings and names - _COMMON_NAMES
    ):
        advice = f"did you mean `{close[0]}`?" if close else f"choose from /**, {', '.join(_NODES)}"
        raise InputError(f"{path} has settings for `{section.node}`, but there is no such node: {advice}")
