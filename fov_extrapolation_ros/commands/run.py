"""`run`: every frame of a recording through the stages, into a bag and a video."""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.image import image_to_cvimage

from fov_extrapolation_ros.backends.devices import share_cores
from fov_extrapolation_ros.background import read_ahead, write_behind
from fov_extrapolation_ros.inputs.frames import Frame, RawFrame
from fov_extrapolation_ros.inputs.preparation import Preparation
from fov_extrapolation_ros.messages.outputs import (
    DEFAULT_TOPICS,
    NAMESPACE,
    OUTPUTS,
    OutputMaker,
    with_camera_infos,
)
from fov_extrapolation_ros.messages.replay import RobotLinks
from fov_extrapolation_ros.pipeline import THREADS, Pipeline
from fov_extrapolation_ros.recordings.bag_writer import BagBuilder, new_bag
from fov_extrapolation_ros.recordings.progress import with_progress
from fov_extrapolation_ros.recordings.recording import Recording
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.viz.layout import VIDEO_TOPICS, compose
from fov_extrapolation_ros.viz.video import VideoWriter, new_video

_log = logging.getLogger(__name__)


def run(
    recording: Recording, output: Path, settings: Settings, topics: list[str] | None = None, video: Path | None = None
) -> int:
    """Returns the number of frames. It ends by logging what the nodes' diagnostics would have warned of."""
    written = with_camera_infos(topics or DEFAULT_TOPICS)
    needed = dict.fromkeys([*written, *(VIDEO_TOPICS if video else ())])
    prepare = Preparation(settings)
    maker, answered = OutputMaker(BagBuilder(), settings.world_frame), 0
    waiting: deque[tuple[RawFrame, Frame]] = deque()  # what belongs to the frames that the stages are working on
    robot_links = RobotLinks(maker.build, with_guesses=True)
    warned: Counter[str] = Counter()  # frames, by warning
    findings: list[str] = []

    def prepared(raw: RawFrame) -> tuple[RawFrame, Frame, Frame]:
        whole = prepare.uncropped(raw)
        return raw, whole, prepare.cropped(whole)

    def fed(frames: Iterable[tuple[RawFrame, Frame, Frame]]) -> Iterator[Frame]:
        for raw, whole, frame in frames:
            waiting.append((raw, whole))
            yield frame

    def read(stage: str, result: Any) -> tuple[dict[str, list[Any]], Iterable[str]]:
        """The messages by topic, and the warnings."""
        made = {topic: maker(topic, result) for topic in needed if OUTPUTS[topic].stage == stage}
        if stage == "depth_pose":
            findings[:] = result.percept.findings.values()
            return made | ({} if topics else {"/tf": maker.links(result)}), result.percept.warnings
        return made, result.warnings if stage == "planner" else ()

    share_cores(len(THREADS))
    with (
        new_bag(output) as bag,
        new_video(video) if video else nullcontext() as writer,
        read_ahead(prepared(raw) for raw in recording) as frames,
        write_behind() as to_bag,
        write_behind() as to_video,
        ExitStack() as stream,
    ):
        pipeline = Pipeline(settings, {OUTPUTS[topic].stage for topic in needed})
        answers = pipeline.map(read, fed(with_progress(frames, recording.length)))
        for by_stage in stream.enter_context(closing(answers)):
            raw, whole = waiting.popleft()
            made = {topic: each for own, _ in by_stage.values() for topic, each in own.items()}
            warned.update(dict.fromkeys((each for _, own in by_stage.values() for each in own), 1))
            messages = [(f"{NAMESPACE}/{topic}", message) for topic in written for message in made[topic]]
            if not topics:
                messages += robot_links(raw)
                messages.append(("/tf", maker.build.tf(*made["/tf"])))
            to_bag(bag.write_all, raw.time_ns, messages)
            if writer:
                shown = {topic: made[topic][0] for topic in VIDEO_TOPICS}
                to_video(_draw, writer, shown, whole.bgr if settings.crop < 1 else None, raw.time_ns)
            answered += 1
    for warning, frames_warned in warned.most_common():
        _log.warning("in %d of %d frames, %s", frames_warned, answered, warning)
    for finding in findings:
        _log.warning("%s", finding)
    return answered


def _draw(writer: VideoWriter, shown: dict[str, Any], truth: np.ndarray | None, time_ns: int) -> None:
    writer.write(compose(shown, image_to_cvimage, truth), time_ns)
