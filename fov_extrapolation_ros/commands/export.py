"""`export`: each network as an ONNX file, at the sizes that one camera needs."""

from pathlib import Path

from torch import nn

from fov_extrapolation_ros.backends.export import to_onnx
from fov_extrapolation_ros.geometry.camera import Camera
from fov_extrapolation_ros.geometry.warping import SOURCES
from fov_extrapolation_ros.memory.scene import working
from fov_extrapolation_ros.networks.aggregator import FRAME_CUES, INPUTS, PYRAMID, AggregatorNetwork
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork, large_folder
from fov_extrapolation_ros.networks.mobilenet import input_shape
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.networks.weights import folder_of, load_network
from fov_extrapolation_ros.rendering.wide import Strips
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import new_folder

Parts = dict[str, tuple[nn.Module, list[tuple[int, ...]]]]


def parts(camera: Camera, settings: Settings) -> Parts:
    """The pieces that lie between geometric steps, each with the shapes of its inputs."""
    folder, seen, grid = folder_of(settings.weights), input_shape(camera), working(camera).shape
    stereo = load_network(StereoNetwork, folder)
    large, large_seen = load_network(LargeSceneNetwork, large_folder(folder)), LargeSceneNetwork.input_shape(camera)
    return {
        "scene": (load_network(SceneNetwork, folder), [(1, 3, *seen)]),
        "scene_large": (large, [(1, 3, *large_seen)]),
        "pose": (load_network(PoseNetwork, folder), [(1, 3, *seen), (1, 3, *seen), (1, 2, *grid), (1, 1, *grid)]),
        "stereo_predictor": (stereo.predictor, [(1, 3, *seen)]),
        "stereo_mender": (stereo.mender, [(1, channels, *seen) for channels in (3, 1, 1)]),
        **(_aggregator_parts(camera, settings) if settings.wide_network else {}),
    }


def _aggregator_parts(camera: Camera, settings: Settings) -> Parts:
    aggregator, grid = load_network(AggregatorNetwork, folder_of(settings.weights)), working(camera).shape
    rows, columns = Strips(camera, camera.widened(settings.fov_scale)).grid
    frames = [(2, SOURCES, channels, rows // 2, columns // 2) for channels in (FRAME_CUES + PYRAMID[0], 1)]
    return {
        "aggregator_pyramid": (aggregator.pyramid, [(1, 5, grid[0] // 2, grid[1] // 2)]),
        "aggregator_attention": (aggregator.attention, list(frames)),
        "aggregator_generator": (
            aggregator.generator,
            [(2, count, 2 * rows >> n, 2 * columns >> n) for n, count in enumerate(INPUTS)],
        ),
    }


def export(camera: Camera, settings: Settings, output: Path) -> None:
    with new_folder(output) as folder:
        folder.mkdir()
        for name, (module, shapes) in parts(camera, settings).items():
            (folder / f"{name}.onnx").write_bytes(to_onnx(module, shapes))
