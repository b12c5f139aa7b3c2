"""The `fov-extrapolation` command. Each verb imports its own work, so that `--help` answers at once."""

import json
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from fov_extrapolation_ros.allocator import keep_freed_memory, loading
from fov_extrapolation_ros.errors import InputError, out_of_memory_advice
from fov_extrapolation_ros.parameter_file import load_settings, read_parameter_file
from fov_extrapolation_ros.settings import Settings, describe, refuse_radians
from fov_extrapolation_ros.staging import new_file
from fov_extrapolation_ros.training.options import TrainOptions

app = typer.Typer(
    help="See wider with one narrow camera.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _setting(name: str) -> Any:
    return Option(help=f"{describe(name)} Default: {getattr(Settings, name) or 'none'}.")


Source = Annotated[
    str,
    Argument(
        metavar="INPUT", help="A bag, a KITTI, TUM or EuRoC folder, a video, images, or `synthetic[-room][:SEED]`."
    ),
]
Output = Annotated[Path, Option(help="A new or empty folder.")]
Config = Annotated[Path | None, Option(help="A ROS parameter file, such as config/pipeline.yaml.")]
Crop = Annotated[float | None, _setting("crop")]
Calibration = Annotated[str | None, _setting("calibration")]
Hfov = Annotated[float | None, _setting("hfov")]
Mask = Annotated[str | None, _setting("mask")]
Fps = Annotated[float | None, _setting("fps")]
Weights = Annotated[str | None, _setting("weights")]
SceneNetwork = Annotated[str | None, _setting("scene_network")]
DepthModel = Annotated[str | None, _setting("depth_model")]
Device = Annotated[str | None, _setting("device")]
Backend = Annotated[str | None, _setting("backend")]
Topic = Annotated[str, Option(help="This topic of a bag, if it has several.")]
Image = Annotated[str, Option(help="This topic of a bag, or this camera of a EuRoC folder, if it has several.")]
Odom = Annotated[str, Option(help="This topic of a bag; for a video or a folder, a TUM or CSV file of poses.")]


class ListOptions(TyperCommand):
    """Lets `--topics a b` mean `--topics a --topics b`, as `ros2 bag` users type it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for each in self.params if getattr(each, "multiple", False) for name in each.opts}
        spread: list[str] = []
        option = ""
        for word in args:
            if word.startswith("--"):
                option = word
            elif option in lists and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


@app.command(cls=ListOptions)
def run(
    source: Source,
    output: Output,
    crop: Crop = None,
    video: Annotated[Path | None, Option(help="Also write an MP4 of the outputs.")] = None,
    topics: Annotated[list[str] | None, Option(help="Compute and write only these, such as wide/image.")] = None,
    calibration: Calibration = None,
    hfov: Hfov = None,
    mask: Mask = None,
    fps: Fps = None,
    image: Image = "",
    camera_info: Topic = "",
    odom: Odom = "",
    weights: Weights = None,
    scene_network: SceneNetwork = None,
    depth_model: DepthModel = None,
    backend: Backend = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Run every frame through the nodes' stages, and write their topics to a ROS 2 bag."""
    camera = {"crop": crop, "calibration": calibration, "hfov": hfov, "mask": mask, "fps": fps}
    networks = {"weights": weights, "scene_network": scene_network, "depth_model": depth_model}
    settings = load_settings(config, backend=backend, device=device, **networks, **camera)
    with loading():
        from fov_extrapolation_ros.recordings.sources import Topics, open_recording
    recording = open_recording(source, Topics(image, camera_info, odom), settings)  # refused before PyTorch loads
    with loading():
        from fov_extrapolation_ros.commands.run import run as run_stages
    frames = run_stages(recording, output, settings, topics, video)
    print(f"Wrote {frames} frames to {output}" + (f" and {video}" if video else ""))


class Extra(str, Enum):
    side_by_side = "side-by-side"
    anaglyph = "anaglyph"
    wiggle = "wiggle"


@app.command()
def stereo(
    images: Annotated[list[Path], Argument(metavar="IMAGE...")],
    output: Output,
    baseline: Annotated[
        list[float] | None,
        Option(
            help="Metres to the right; repeat it for several views. Default: 0.54 for a street seen from a car, and "
            "else what the eyes can fuse."
        ),
    ] = None,
    also: Annotated[list[Extra] | None, Option(help="Also write this; may be repeated.")] = None,
    calibration: Calibration = None,
    hfov: Hfov = None,
    weights: Weights = None,
    scene_network: SceneNetwork = None,
    depth_model: DepthModel = None,
    backend: Backend = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Write each image's or video's right view, its confidence and its disparity."""
    with loading():
        from fov_extrapolation_ros.commands.stereo import stereo as make_views

    options = {"weights": weights, "calibration": calibration, "hfov": hfov, "backend": backend, "device": device}
    settings = load_settings(config, scene_network=scene_network, depth_model=depth_model, **options)
    in_file = [settings.baseline] if config and "baseline" in read_parameter_file(config) else []
    make_views(images, output, settings, baseline or in_file, [each.value for each in also or ()])
    print(f"Wrote the right views to {output}")


@app.command()
def convert(
    source: Source,
    output: Output,
    calibration: Calibration = None,
    hfov: Hfov = None,
    fps: Fps = None,
    image: Image = "",
    camera_info: Topic = "",
    odom: Odom = "",
) -> None:
    """Turn a KITTI drive, or any other input, into a ROS 2 bag with images, CameraInfo, odometry and TF."""
    settings = load_settings(None, calibration=calibration, hfov=hfov, fps=fps)
    with loading():
        from fov_extrapolation_ros.commands.convert import convert as write_bag
        from fov_extrapolation_ros.recordings.sources import Topics, open_recording

    frames = write_bag(open_recording(source, Topics(image, camera_info, odom), settings), output, settings)
    print(f"Wrote {frames} frames to {output}")


class Trained(str, Enum):
    depth = "depth"
    labels = "labels"
    teacher = "teacher"
    aggregator = "aggregator"
    stereo = "stereo"


@app.command(cls=ListOptions)
def train(
    network: Trained,
    data: Annotated[list[str], Option(help="Folders of data sets, bags, videos, or synthetic worlds.")],
    output: Annotated[
        Path | None, Option(help="Folder for the weights; the same one resumes. Default: runs/NETWORK.")
    ] = None,
    minutes: Annotated[float, Option(min=0.01, help="The time budget.")] = TrainOptions.minutes,
    steps: Annotated[int, Option(min=0, help="A budget in steps instead, which makes a run repeatable.")] = 0,
    batch: Annotated[int, Option(min=2, max=1024, help="Samples per step and process.")] = TrainOptions.batch,
    learning_rate: Annotated[float, Option(min=0, help="0 takes the network's own.")] = 0.0,
    workers: Annotated[int, Option(min=0, max=128, help="Processes that load data.")] = TrainOptions.workers,
    seed: Annotated[int, Option(min=0)] = 0,
    weights: Annotated[str, Option(help="Folder of weights to start from. Default: the shipped ones.")] = "",
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start from ImageNet weights or none.")] = False,
    teacher: Annotated[Path | None, Option(help="Output of `train teacher`, to be distilled.")] = None,
    split: Annotated[Path | None, Option(help="Use only these frames of KITTI raw, in Eigen's format.")] = None,
    held_out: Annotated[float, Option(min=0, max=0.5, help="Share kept for validation.")] = TrainOptions.held_out,
    cache: Annotated[Path | None, Option(help="Folder for precomputed supervision. Default: in the output.")] = None,
    recipe: Annotated[list[str] | None, Option("--set", help="NAME=VALUE of the recipe; see docs/training.md.")] = None,
    calibration: Calibration = None,
    hfov: Hfov = None,
    image: Image = "",
    odom: Odom = "",
    device: Device = None,
) -> None:
    """Train one network, or adapt it to your camera. Several GPUs: torchrun -m fov_extrapolation_ros.cli train …"""
    with _extra("train"), loading():
        from fov_extrapolation_ros.training.train import train as run_training
    from fov_extrapolation_ros.networks.weights import folder_of

    output = output or Path("runs", network.value)
    words = {name: value for name, _, value in (each.partition("=") for each in recipe or ())}
    options = TrainOptions(
        data, output, minutes, steps, batch, learning_rate, workers, seed, device or "auto", folder_of(weights),
        from_scratch, teacher, split, held_out, cache, hfov or 0.0, calibration or "", image, odom, words,
    )  # fmt: skip
    print(run_training(network.value, options))


class Part(str, Enum):
    stream = "stream"
    clips = "clips"
    pose = "pose"
    depth = "depth"
    labels = "labels"
    stereo = "stereo"
    around = "around"


@app.command(cls=ListOptions)
def evaluate(
    data: Annotated[list[str], Option(help="Folders of data sets, bags, videos, `synthetic` or `synthetic-room`.")],
    only: Annotated[list[Part] | None, Option(help="Only these scores.")] = None,
    output: Annotated[Path | None, Option(help="A new folder for JSON, plots and a side-by-side video.")] = None,
    weights: Weights = None,
    scene_network: SceneNetwork = None,
    depth_model: DepthModel = None,
    geometry: Annotated[bool, Option("--geometry", help="Score geometry alone, without the networks.")] = False,
    baselines: Annotated[bool, Option("--baselines", help="For stereo, also a flat world and a copy.")] = False,
    split: Annotated[Path | None, Option(help="Score only these frames of KITTI raw, in Eigen's format.")] = None,
    fid: Annotated[bool, Option("--fid", help="Also FID, which needs the `fid` extra.")] = False,
    i3d: Annotated[
        Path | None, Option(help="Also FVD, with this TorchScript I3D. It is code: trust its source.")
    ] = None,
    calibration: Calibration = None,
    hfov: Hfov = None,
    image: Image = "",
    odom: Odom = "",
    backend: Backend = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Score the outputs against true depth, labels, stereo partners, and the sides that cropping hides."""
    with _extra("train,fid" if fid else "train"):
        with loading():
            from fov_extrapolation_ros.evaluation.evaluate import evaluate as score
            from fov_extrapolation_ros.recordings.sources import Topics

        settings = load_settings(
            config,
            weights=weights,
            scene_network=scene_network,
            depth_model=depth_model,
            networks=False if geometry else None,
            calibration=calibration,
            hfov=hfov,
            backend=backend,
            device=device,
        )
        parts = [part.value for part in only or Part]
        results = score(data, settings, parts, output, split, baselines, fid, i3d, Topics(image, "", odom))
    for title, scores in results.items():
        print(title, *(f"  {name:28}{value:9.4g}" for name, value in scores.items()), sep="\n")


class Benchmark(str, Enum):
    stages = "stages"
    live = "live"
    soak = "soak"


@app.command()
def bench(
    mode: Annotated[
        Benchmark, Argument(help="The stages against eager PyTorch, the ROS graph, or a long drive.")
    ] = Benchmark.stages,
    frames: Annotated[int | None, Option(min=10, help="Default: 60; 600 with --robot; 10,000 for soak.")] = None,
    robot: Annotated[bool, Option("--robot", help="For live: a slow robot indoors, 640×480 at 30 Hz.")] = False,
    rows: Annotated[int, Option(min=64, max=2160, help="Height of the KITTI-shaped input.")] = 375,
    json_file: Annotated[Path | None, Option("--json", help="Also write the figures to this new file.")] = None,
    weights: Weights = None,
    device: Device = None,
    config: Config = None,
) -> None:
    """Measure speed and memory on the synthetic drive, at crop 0.5 with `run`'s default topics."""
    with loading():
        from fov_extrapolation_ros.benchmarks import stages

    if robot and mode is not Benchmark.live:
        raise InputError("--robot is for the live benchmark: run `bench live --robot`")
    measure = stages.soak if mode is Benchmark.soak else stages.compare_backends
    if mode is Benchmark.live:
        try:
            from fov_extrapolation_ros.benchmarks.live import measure_live as measure
            from fov_extrapolation_ros.benchmarks.live import measure_robot
        except ModuleNotFoundError as error:
            raise InputError(f"the live benchmark needs ROS ({error}): run `source scripts/setup` first") from error
    camera: dict[str, Any] = {} if robot else {"crop": 0.5, "max_height": rows}
    settings = load_settings(config, weights=weights, device=device, **camera)
    frames = frames or (600 if robot else 10_000 if mode is Benchmark.soak else 60)
    with new_file(json_file) if json_file else nullcontext() as staged:
        table = measure_robot(settings, frames) if robot else measure(settings, frames, rows)
        if staged:
            staged.write_text(json.dumps(table, indent=2))
    for title, row in table.items():
        print(f"{title:26}", *(f"{name} {value!s:>6}" for name, value in row.items()), sep="  ")


@app.command()
def export(
    output: Output,
    width: Annotated[int, Option(min=32, max=4096, help="Of the camera's own pixels, after any crop.")] = 622,
    height: Annotated[int, Option(min=32, max=2160)] = 375,
    hfov: Annotated[float, Option(min=1, max=170, help="Their horizontal field of view in degrees.")] = 46.6,
    weights: Weights = None,
    config: Config = None,
) -> None:
    """Write each network as ONNX, for TensorRT and the like. The defaults are KITTI's at crop 0.5."""
    from fov_extrapolation_ros.commands.export import export as write_networks
    from fov_extrapolation_ros.geometry.camera import Camera

    refuse_radians(hfov)
    write_networks(Camera.from_hfov(width, height, hfov), load_settings(config, weights=weights), output)
    print(f"Wrote the networks to {output}")


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'{error.name} is not installed: run pip install ".[{name}]" in the clone') from error


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fov_extrapolation_ros").setLevel(logging.INFO)
    keep_freed_memory()
    # Unwinding removes unfinished outputs.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        sys.exit(f"error: {error}")
    except Exception as error:
        if advice := out_of_memory_advice(error):
            sys.exit(f"error: {advice}")
        if isinstance(error, OSError):
            sys.exit(f"error: {error}: check the path, its permissions and the free disk space")
        raise


if __name__ == "__main__":
    main()
