"""What `depth_pose` sends for every frame, to and from fov_extrapolation_msgs/Percept."""

from typing import Any

import numpy as np

from fov_extrapolation_ros.geometry.ground import Ground
from fov_extrapolation_ros.inputs.transforms import stamp_ns
from fov_extrapolation_ros.memory.keyframes import Keyframe, Snapshot
from fov_extrapolation_ros.messages.builder import Builder
from fov_extrapolation_ros.messages.objects import object_message, read_tracks, sprite_message, xyz_message, xyz_of
from fov_extrapolation_ros.messages.scene import SceneReader, observation_message
from fov_extrapolation_ros.perception.percept import Percept


def _view_message(build: Builder, keyframe: Keyframe) -> Any:
    camera = keyframe.camera
    return build.make(
        "fov_extrapolation_msgs/KeyframeView",
        serial=keyframe.serial,
        revision=keyframe.revision,
        time=build.time(keyframe.view.time_ns),
        world_from_camera=build.transform(keyframe.view.world_from_camera),
        intrinsics=np.array([camera.fx, camera.fy, camera.cx, camera.cy], float),
        scale_error=float(keyframe.scale_error),
    )


def percept_message(build: Builder, header: Any, percept: Percept, snapshot: Snapshot) -> Any:
    linear, angular = (xyz_message(build, "Vector3", each) for each in percept.velocity.reshape(2, 3))
    ground = percept.ground or Ground(np.zeros(3), np.nan, False)
    evidence = np.zeros((1, 1), np.uint8) if percept.evidence is None else percept.evidence
    return build.make(
        "fov_extrapolation_msgs/Percept",
        header=header,
        serial=snapshot.present.serial,
        checksum=snapshot.frame.checksum,
        observation=observation_message(build, header, percept.observation),
        velocity=build.make("geometry_msgs/Twist", linear=linear, angular=angular),
        typical_depth=float(percept.typical_depth_m),
        scale_error=float(percept.scale_error),
        is_usable=bool(percept.is_usable),
        is_lost=bool(percept.is_lost),
        fault=percept.fault,
        scale_source=percept.scale_source,
        evidence=build.image(build.header(percept.depth_time_ns, header.frame_id), evidence, "mono8"),
        down=xyz_message(build, "Vector3", ground.down),
        ground_height=float(ground.height_m),
        ground_is_seen=bool(ground.is_seen),
        tracks=[object_message(build, track) for track in percept.tracks],
        sprites=[sprite_message(build, header, track.id, track.sprite) for track in percept.tracks if track.sprite],
        fov_scale=snapshot.fov_scale,
        keyframes=[_view_message(build, each) for each in snapshot.keyframes],
    )


def read_percept(reader: SceneReader, message: Any) -> Percept:
    down = xyz_of(message.down)
    return Percept(
        observation=reader.observation(message.observation),
        typical_depth_m=message.typical_depth,
        velocity=np.r_[xyz_of(message.velocity.linear), xyz_of(message.velocity.angular)],
        scale_error=message.scale_error,
        is_usable=message.is_usable,
        is_lost=message.is_lost,
        fault=message.fault,
        scale_source=message.scale_source,
        depth_time_ns=stamp_ns(message.evidence),
        evidence=reader.unpack(message.evidence) if message.evidence.height > 1 else None,
        ground=Ground(down, message.ground_height, message.ground_is_seen) if down.any() else None,
        tracks=tuple(read_tracks(message.tracks, message.sprites, reader.unpack)),
    )
