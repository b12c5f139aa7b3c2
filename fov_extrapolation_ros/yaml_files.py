"""Reading the YAML files that users give: parameter files and calibrations."""

import io
import json
import re
from pathlib import Path
from typing import Any

import yaml

from fov_extrapolation_ros.errors import InputError


class _Loader(yaml.SafeLoader):
    """Reads numbers as ROS does, takes OpenCV's tags, and refuses a repeated key, of which one would be lost."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise InputError(f"has `{name}` twice, on lines {lines[name]} and {line}: merge them into one")
            lines[name] = line
        return node


# PyYAML takes `5e-2` for text, because it wants a point and a signed exponent.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_multi_constructor("tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, True))


def read_text(path: Path, max_mb: int = 4) -> str:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(max_mb * 2**20 + 1)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}): check the path") from error
    if len(data) > max_mb * 2**20:
        raise InputError(f"{path} is larger than {max_mb} MB: check that it is the right file")
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    try:
        # OpenCV's first line is no valid directive, and `ros2 topic echo` ends with an empty document.
        documents = [each for each in yaml.load_all(text.replace("%YAML:1.0", "", 1), _Loader) if each is not None]
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        advice = "replace its no-break spaces with plain ones" if "\xa0" in text else "correct it"
        raise InputError(f"{path} is not valid YAML: {advice} ({cause})") from error
    if len(documents) > 1:
        raise InputError(f"{path} holds {len(documents)} YAML documents, divided by `---`: keep one")
    if not documents or not isinstance(documents[0], dict):
        raise InputError(f"{path} holds no `name: value` lines: check that it is the right file")
    return documents[0]
