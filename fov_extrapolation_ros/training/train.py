"""`train`: gathers the data, works out the supervision, and hands one network's task to the loop."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from accelerate import Accelerator

from fov_extrapolation_ros.datasets.clips import Clip, samples_of, split
from fov_extrapolation_ros.datasets.layouts import read_split
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.networks.aggregator import NEW_SIZE, AggregatorNetwork
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork, large_folder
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
from fov_extrapolation_ros.training.data.negatives import stored_negatives
from fov_extrapolation_ros.training.data.perceived import perceive
from fov_extrapolation_ros.training.data.sources import Sources
from fov_extrapolation_ros.training.data.targets import Targets
from fov_extrapolation_ros.training.data.teaching import AnyTeacher, taught_by, worth_a_teacher
from fov_extrapolation_ros.training.data.tokens import TokenStore
from fov_extrapolation_ros.training.loop import Loop, checkpoint_of, start_accelerator
from fov_extrapolation_ros.training.losses.discriminator import Discriminators
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.tasks.aggregator import AggregatorRecipe, AggregatorTask
from fov_extrapolation_ros.training.tasks.large_scene import DecoderTask, Probe, ProbeTask, TunedTask
from fov_extrapolation_ros.training.tasks.motion import MotionTask
from fov_extrapolation_ros.training.tasks.scene import Parts, SupervisedTask
from fov_extrapolation_ros.training.tasks.stereo import StereoRecipe, StereoTask
from fov_extrapolation_ros.training.tasks.task import Task, read_recipe
from fov_extrapolation_ros.training.teacher import Teacher

_MARK = ".training"
_CPU_PICTURES, _PROBE_SHARE, _STREETS_PER_NEGATIVE = 175, 0.15, 8


class _Run:
    def __init__(self, options: TrainOptions, accelerator: Accelerator, clips: list[Clip]) -> None:
        self.options, self.accelerator, self.clips = options, accelerator, clips
        self.parts = split(clips, options.held_out)
        self.advice = f"The weights are in {options.output}: set `weights` to that folder"

    def targets(self, *teachers: AnyTeacher | None, most: int = 0) -> Targets:
        """Each teacher takes the pictures that those before it left: a slow one about `most` of each set."""
        targets, workers, device = Targets(self.options.cache_folder), self.options.workers, self.accelerator.device
        with self.accelerator.local_main_process_first():
            match_pairs(targets, samples_of(self.clips), workers)
            for teacher in filter(None, teachers):
                samples = worth_a_teacher(self.clips, 0 if isinstance(teacher, SceneNetwork) else self.most(most))
                targets = taught_by(teacher, targets, samples, device, workers)
        return targets

    def most(self, pictures: int) -> int:
        return pictures or _CPU_PICTURES * (self.accelerator.device.type == "cpu")

    def judged(self, targets: Targets) -> Parts:
        training, held_out = (
            [Clip(list(map(targets.judged, clip.samples)), clip.is_video) for clip in part] for part in self.parts
        )
        return training, held_out

    def teacher(self, folder: Path | None) -> AnyTeacher | None:
        if folder and file_of(folder, Teacher.name).is_file():
            return load_network(Teacher, folder)
        return load_network(LargeSceneNetwork, folder) if folder else None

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


@dataclass(frozen=True)
class _Taught(Checked):
    pictures: int = setting(
        0, "About how many of each set DINOv2 sees. 0 is 175 on a CPU, and all on a GPU.", (0, 10**7)
    )


@dataclass(frozen=True)
class TeacherRecipe(_Taught):
    tuned: bool = setting(False, "DINOv2 learns too, from varied windows. That takes a GPU.")


@dataclass(frozen=True)
class LabelsRecipe(_Taught):
    distil: bool = setting(True, "False learns from people's labels and measured depth alone.")


def _teacher(run: _Run) -> None:
    options, recipe = run.options, read_recipe(TeacherRecipe, run.options.recipe)
    if earlier := _resumed(Teacher, options) if file_of(options.output, Teacher.name).is_file() else None:
        return run.fit(TunedTask(earlier, run.parts, run.targets()), "teacher")
    network = load_network(LargeSceneNetwork, large_folder(options.start)) if options.start else LargeSceneNetwork()
    if not options.start:
        _need_labels(run)
        pretrained.load_into(network.dino, pretrained.DINOV2)
    if not any(sample.depth or sample.partner for sample in samples_of(run.parts[0])):
        raise InputError("the data has neither depth nor stereo pairs: add some to --data")
    if recipe.tuned:
        return run.fit(TunedTask(network, run.parts, run.targets()), "teacher")
    targets, store, probe = run.targets(), TokenStore(options.cache_folder, network), Probe()
    with run.accelerator.local_main_process_first():
        worthy = worth_a_teacher(run.clips, run.most(recipe.pictures))
        streets = [sample for sample in worthy if sample.from_car]
        negatives = stored_negatives(streets[::_STREETS_PER_NEGATIVE], options.cache_folder)
        store.make(worthy + samples_of(negatives), run.accelerator.device, options.workers)
    run.fit(ProbeTask(probe, run.parts, targets, store), Probe.name, _PROBE_SHARE)
    task = DecoderTask(
        network, probe, split(run.clips + negatives, options.held_out), targets, store, not options.start
    )
    return run.fit(task, "teacher", 1 - _PROBE_SHARE)


def _labels(run: _Run) -> None:
    options, recipe = run.options, read_recipe(LabelsRecipe, run.options.recipe)
    if not (teacher := options.teacher or (large_folder(options.weights or SHIPPED) if recipe.distil else None)):
        _need_labels(run)
    targets = run.targets(run.teacher(teacher), most=recipe.pictures)
    run.fit(SupervisedTask(run.scene(), run.judged(targets), targets, not options.start), "labels")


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
    scene, network = load_network(SceneNetwork, options.weights or SHIPPED), _started(StereoNetwork, options)
    if network and recipe.restart:
        network.restart_predictor(scene)
    network = _resumed(StereoNetwork, options) or network or StereoNetwork.after(scene)
    targets = run.targets(run.teacher(options.teacher))
    run.fit(StereoTask(network, run.judged(targets), targets, recipe), "stereo")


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
    if network == "depth":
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
        _complete(options.output, options.weights or SHIPPED, network in ("teacher", "aggregator"))
    accelerator.end_training()
    return run.advice if accelerator.is_main_process else ""


def _claim(output: Path, network: str) -> None:
    """An output folder serves one network's run, so that no other file is ever replaced."""
    mark = output / f"{_MARK}-{network}"
    if not mark.is_file():
        refuse_occupied(output, folder=True)
        output.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _complete(output: Path, start: Path, with_large: bool) -> None:
    """Adds the networks that were not trained, so that the folder can be given as `weights`.

    The large network would be chosen over a small one or a stereo predictor, so it stays out where those were trained.
    """
    for path in [*start.glob("*.safetensors"), *SHIPPED.glob("*.safetensors")]:
        is_wanted = path.stem != LargeSceneNetwork.name or (with_large and path.parent == start)
        if is_wanted and path.stem not in (Teacher.name, Probe.name) and not (output / path.name).exists():
            with new_file(output / path.name) as staged:
                shutil.copyfile(path, staged)
