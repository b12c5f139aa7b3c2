"""Which of a bag's topics are the camera, its calibration and its pose."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.topics import (
    IMAGE_TYPES,
    INFO_TYPE,
    POSE_TYPES,
    TF_TYPES,
    TRANSPORTS,
    info_topic_beside,
    without_transport,
)

# The main camera of rigs whose names are fixed: KITTI's, and those of RealSense Viewer.
_MAIN_CAMERAS = ("/kitti/camera_color_left/", "/kitti/camera_gray_left/", "/Color_0/", "/Infrared_1/", "/Fisheye_1/")
_DEPTH = re.compile(r"/(depth|depth_image|depth_registered|aligned_depth_to_\w+)(/[^/]+)?$|/(Depth|Confidence)_\d+/")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Topics:
    """An empty name is found in the bag."""

    image: str = ""
    camera_info: str = ""
    odom: str = ""


def find_topics(types: dict[str, str], asked: Topics, path: Path) -> Topics:
    """`types` gives each topic's type. Its names start with a slash."""
    images = _of_type(types, *IMAGE_TYPES)
    cameras = _cameras(images)
    main = next(filter(None, ([each for each in cameras if name in each] for name in _MAIN_CAMERAS)), None)
    image = _choose("image", asked.image, images if asked.image else main or cameras, path)
    if not image:
        listed = ", ".join(f"{topic} ({kind})" for topic, kind in types.items())
        raise InputError(
            f"{path} has no image topic, only {listed}: record the camera as ROS's Image, CompressedImage or "
            "FFMPEGPacket, or as Foxglove's image or video in Protobuf or CDR"
        )
    infos = _of_type(types, INFO_TYPE)
    if not asked.camera_info:
        infos = _infos_of(image, images, infos)
    # A PoseStamped may be a goal, so it counts only where nothing else tells the pose.
    poses = _of_type(types, *POSE_TYPES)
    if not asked.odom:
        poses = _of_type(types, POSE_TYPES[0]) or [
            topic for topic in poses if not any(word in topic for word in ("goal", "initial"))
        ]
    return Topics(
        image, _choose("camera_info", asked.camera_info, infos, path), _choose("odom", asked.odom, poses, path)
    )


def find_tf(types: dict[str, str], name: str, topics: Topics) -> str:
    """The topic `tf` or `tf_static` of the camera's own robot, since robots in one bag may use the same frame names."""
    found = [each for each in _of_type(types, *TF_TYPES) if each.endswith(f"/{name}")]
    own = [
        each for each in found if any(near.startswith(each.removesuffix(name)) for near in (topics.image, topics.odom))
    ]
    if len(found) > 1 and not own:
        _log.warning("not using %s: none is in the namespace of %s", " or ".join(found), topics.image)
        return ""
    return max(own or found, key=lambda each: (topics.image.startswith(each.removesuffix(name)), len(each)), default="")


def _of_type(types: dict[str, str], *wanted: str) -> list[str]:
    return sorted(topic for topic, kind in types.items() if kind in wanted)


def _cameras(images: list[str]) -> list[str]:
    """One topic for each camera, in its best transport. Depth maps count only where there is nothing else."""
    bases = dict.fromkeys(map(without_transport, images))
    best = [next(base + each for each in ("", *TRANSPORTS) if base + each in images) for base in bases]
    pictures = [each for each in best if not each.endswith("Depth") and not _DEPTH.search(without_transport(each))]
    return pictures or best


def _infos_of(image: str, images: list[str], infos: list[str]) -> list[str]:
    if info_topic_beside(image) in infos:
        return [info_topic_beside(image)]
    # One that lies beside another image is that camera's.
    free = sorted(set(infos) - set(map(info_topic_beside, images)))
    return free if len(free) == 1 or len(_cameras(images)) == 1 else []


def _choose(role: str, asked: str, candidates: list[str], path: Path) -> str:
    if asked:
        if (topic := f"/{asked.lstrip('/')}") not in candidates:
            choices = f"choose from {', '.join(candidates)}" if candidates else "it has none of that type"
            raise InputError(f"{path} has no {role} topic {asked}: {choices}")
        return topic
    if len(candidates) > 1:
        option = role.replace("_", "-")
        raise InputError(f"{path} has several {role} topics: choose one with --{option} from {', '.join(candidates)}")
    return candidates[0] if candidates else ""
