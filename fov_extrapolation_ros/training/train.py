"""`train`: gathers the data, works out the supervision, and hands one network's task to the loop."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from accelerate import Accelerator

from fov_extrapolation_ros.datasets.clips import Clip, Sample, samples_of, split
from fov_extrapolation_ros.datasets.layouts import read_split
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.networks.aggregator import NEW_SIZE, AggregatorNetwork
from fov_extrapolation_ros.networks.pose import PoseNetwork
from fov_extrapolation_ros.networks.scene import SceneNetwork
from fov_extrapolation_ros.networks.stereo import StereoNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, Loaded, Network, file_of, identity, load_network
from fov_extrapolation_ros.recordings.sources import Topics
from fov_extrapolation_ros.settings import Checked, Settings, setting
from fov_extrapolation_ros.staging import new_file, refuse_occupied
from fov_extrapolation_ros.training import pretrained
from fov_extrapolation_ros.training.adaptation import depth_error, keep_the_better
from fov_extrapolation_ros.training.data.episodes import draw_episodes, episode_folder, record
from fov_extrapolation_ros.training.data.matching import match_pairs
from fov_extrapolation_ros.training.data.perceived import perceive
from fov_extrapolation_ros.training.data.sources import Sources
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.data.teaching import taught_by_scene_network, taught_by_teacher, worth_a_teacher
from fov_extrapolation_ros.training.loop import Loop, checkpoint_of, start_accelerator
from fov_extrapolation_ros.training.losses.discriminator import Discriminators
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.tasks.aggregator import AggregatorRecipe, AggregatorTask
from fov_extrapolation_ros.training.tasks.motion import MotionTask
from fov_extrapolation_ros.training.tasks.scene import SupervisedTask
from fov_extrapolation_ros.training.tasks.stereo import StereoRecipe, StereoTask
from fov_extrapolation_ros.training.tasks.task import Task, read_recipe
from fov_extrapolation_ros.training.tasks.teacher import TeacherTask, TunedTeacherTask
from fov_extrapolation_ros.training.teacher import Teacher

_MARK = ".training"


class _Run:
    def __init__(self, options: TrainOptions, accelerator: Accelerator, clips: list[Clip]) -> None:
        self.options, self.accelerator, self.clips = options, accelerator, clips
        self.parts = split(clips, options.held_out)
        self.advice = f"The weights are in {options.output}: set `weights` to that folder"

    def targets(self, *teachers: Network | None, used: list[Sample] | None = None) -> Targets:
        """Each teacher takes the pictures that those before it left. Only the `used` ones are matched."""
        targets, workers, device = Targets(self.options.cache_folder), self.options.workers, self.accelerator.device
        with self.accelerator.local_main_process_first():
            match_pairs(targets, samples_of(self.clips) if used is None else used, workers)
            for teacher in teachers:
                if isinstance(teacher, Teacher):
                    targets = taught_by_teacher(targets, teacher, self.clips, device, workers)
                elif isinstance(teacher, SceneNetwork):
                    targets = taught_by_scene_network(targets, teacher, self.clips, device, workers)
        return targets

    def teacher(self, folder: Path | None) -> Network | None:
        return load_network(Teacher, folder) if folder else None

    def scene(self) -> SceneNetwork:
        if self.options.start:
            return load_network(SceneNetwork, self.options.start)
        network = SceneNetwork()
        pretrained.load_into(network.encoder, pretrained.MOBILENET)
        return network

    def fit(self, task: Task, name: str, share: float = 1.0) -> None:
        options = self.options
        steps = max(1, round(share * options.steps)) if options.steps else 0
        Loop(task, name, replace(options, minutes=share * options.minutes, steps=steps), self.accelerator).run()


def _started(kind: type[Loaded], options: TrainOptions) -> Loaded | None:
    """None if the starting weights do not have this network yet."""
    return load_network(kind, options.start) if options.start and file_of(options.start, kind.name).exists() else None


def _resumed(kind: type[Loaded], options: TrainOptions) -> Loaded | None:
    """A run goes on in its own architecture, which the shipped weights may have outgrown since."""
    return load_network(kind, options.output) if checkpoint_of(options.output, kind.name).is_file() else None


def _teacher(run: _Run, share: float = 1.0) -> None:
    _need_labels(run)
    options, device = run.options, run.accelerator.device
    teacher = _resumed(Teacher, options) or Teacher.new(tuned=device.type == "cuda")
    known = [sample for sample in worth_a_teacher(run.clips, device) if sample.labels or sample.partner]
    if not teacher.dino:
        with run.accelerator.local_main_process_first():
            teacher.backbone.make(options.cache_folder, known, device, options.workers)
    task = TunedTeacherTask if teacher.dino else TeacherTask
    run.fit(task(teacher, known, run.parts, run.targets(used=known)), "teacher", share)


@dataclass(frozen=True)
class LabelsRecipe(Checked):
    distil: bool = setting(
        True, "False learns from people's labels alone, which suits a machine too slow for a teacher."
    )


def _labels(run: _Run) -> None:
    options, teacher, share = run.options, run.options.teacher, 1.0
    if not teacher and read_recipe(LabelsRecipe, options.recipe).distil:
        teacher, share = options.output, 0.5
        _teacher(run, share)
    if not teacher:
        _need_labels(run)
    used = worth_a_teacher(run.clips, run.accelerator.device) if teacher else None
    targets = run.targets(run.teacher(teacher), used=used)
    run.fit(SupervisedTask(run.scene(), run.parts, targets, not options.start), "labels", share)


def _need_labels(run: _Run) -> None:
    if not any(sample.labels for clip in run.parts[0] for sample in clip.samples):
        raise InputError("the data has no labelled pictures: add some to --data, or give --teacher")


def _depth(run: _Run) -> None:
    options = run.options
    if not options.start:
        raise InputError("depth shares the labels' encoder: `train labels --from-scratch` first, then give --weights")
    if not any((clip.is_video and len(clip.samples) > 1) or clip.samples[0].partner for clip in run.parts[0]):
        raise InputError("the data has neither video nor stereo pairs: for a folder of a video's frames, give --hfov")
    targets, adapts = run.targets(run.teacher(options.teacher) or run.scene()), not options.teacher
    with run.accelerator.local_main_process_first():
        clips, viewpoints = perceive(run.clips, options.start, options.cache_folder, options.workers)
    parts = split(clips, options.held_out)
    if not any(sample.depth or sample.partner for sample in samples_of(parts[0])):
        raise InputError(
            "no depth could be triangulated from the data: record while the camera travels, not only turns"
        )
    scene, pose = run.scene(), _started(PoseNetwork, options)
    task = MotionTask(scene, pose, parts, targets, viewpoints, adapts)
    run.fit(task, "depth")
    if adapts and run.accelerator.is_main_process:
        old, held_out = run.scene(), samples_of(parts[1])
        before, after = (depth_error(each, held_out, targets, viewpoints) for each in (old, scene))
        started: list[Network] = [old, *filter(None, [_started(PoseNetwork, options)])]
        run.advice = keep_the_better(started, task.networks, (before, after), options.output)


def _stereo(run: _Run) -> None:
    options, recipe = run.options, read_recipe(StereoRecipe, run.options.recipe)
    if not set(str(recipe.phases)) <= set("123") or list(str(recipe.phases)) != sorted(set(str(recipe.phases))):
        raise InputError(f"`phases` is {recipe.phases}: give rising digits from 1 to 3, such as 123")
    if not any(sample.partner for clip in run.parts[0] for sample in clip.samples):
        raise InputError("the data has no stereo pairs: add some to --data")
    network = _resumed(StereoNetwork, options) or _started(StereoNetwork, options)
    network = network or StereoNetwork.after(load_network(SceneNetwork, options.weights or SHIPPED))
    run.fit(StereoTask(network, run.parts, run.targets(run.teacher(options.teacher)), recipe), "stereo")


def _aggregator(run: _Run) -> None:
    options, recipe = run.options, read_recipe(AggregatorRecipe, run.options.recipe)
    if not any(clip.is_video and len(clip.samples) > 3 for clip in run.parts[0]):
        raise InputError(
            "the data has no video: add drives to --data or, for a folder of a video's frames, give --hfov"
        )
    weights = options.weights or SHIPPED
    scene = load_network(SceneNetwork, weights)
    targets, folder = (
        run.targets(run.teacher(options.teacher), scene),
        episode_folder(options.cache_folder, identity(scene)),
    )
    episodes = [
        draw_episodes(run.parts[0], recipe.episodes, options.seed, folder, varied=True),
        draw_episodes(run.parts[1], max(2, recipe.episodes // 4), options.seed, folder, varied=False),
    ]
    with run.accelerator.local_main_process_first():
        record(episodes[0] + episodes[1], weights, targets, options.workers)
    started = _resumed(AggregatorNetwork, options) or _started(AggregatorNetwork, options)
    network = AggregatorNetwork(**(started.architecture if started else NEW_SIZE) | recipe.architecture())
    if started:  # an ablation keeps all the layers that it has in common
        network.load_state_dict(started.state_dict(), strict=False)
    discriminators = _started(Discriminators, options) or Discriminators()
    run.fit(AggregatorTask(network, episodes, targets, recipe, discriminators), "aggregator")


_TRAINERS: dict[str, Callable[[_Run], None]] = {
    "aggregator": _aggregator,
    "teacher": _teacher,
    "labels": _labels,
    "depth": _depth,
    "stereo": _stereo,
}


def train(network: str, options: TrainOptions) -> str:
    """Returns what to do with the result. Running it again with the same output resumes."""
    if network in ("teacher", "depth"):
        read_recipe(Checked, options.recipe)
    accelerator = start_accelerator(options)
    with accelerator.local_main_process_first():
        _claim(options.output, network)
        reading = Settings(hfov=options.hfov, calibration=options.calibration), Topics(options.image, "", options.odom)
        sources = Sources(options.cache_folder, *reading, options.workers)
        clips = sources.gather(options.data, read_split(options.split) if options.split else None)
    run = _Run(options, accelerator, clips)
    _TRAINERS[network](run)
    if accelerator.is_main_process:
        _complete(options.output, options.weights or SHIPPED)
    accelerator.end_training()
    return run.advice if accelerator.is_main_process else ""


def _claim(output: Path, network: str) -> None:
    """An output folder serves one network's run, so that no other file is ever replaced."""
    mark = output / f"{_MARK}-{network}"
    if not mark.is_file():
        refuse_occupied(output, folder=True)
        output.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _complete(output: Path, start: Path) -> None:
    """Adds the networks that were not trained, so that the folder can be given as `weights`."""
    for path in [*start.glob("*.safetensors"), *SHIPPED.glob("*.safetensors")]:
        if path.stem != "teacher" and not (output / path.name).exists():
            with new_file(output / path.name) as staged:
                shutil.copyfile(path, staged)
