"""`evaluate`: every score that the data has the truth for."""

import json
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from fov_extrapolation_ros.backends.devices import choose_device
from fov_extrapolation_ros.datasets.clips import Clip
from fov_extrapolation_ros.datasets.layouts import read_split
from fov_extrapolation_ros.datasets.synthetic.drive import named_drive
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.evaluation.drives import CLIP_FRAMES, Stream, score_clips, score_pose
from fov_extrapolation_ros.evaluation.measures import Scores, Tally
from fov_extrapolation_ros.evaluation.panorama import score_panorama
from fov_extrapolation_ros.evaluation.realism import Realism, clip_realism, picture_realism
from fov_extrapolation_ros.evaluation.singles import score_labels, score_prior, score_stereo
from fov_extrapolation_ros.recordings.sources import Topics
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import new_folder
from fov_extrapolation_ros.training.data.sources import Sources
from fov_extrapolation_ros.viz.video import new_video


def evaluate(
    data: list[str], settings: Settings, parts: Collection[str], output: Path | None = None, split: Path | None = None,
    baselines: bool = False, fid: bool = False, i3d: Path | None = None, topics: Topics | None = None,
) -> dict[str, Scores]:  # fmt: skip
    """`output` gets the scores as JSON, the plots and a video."""
    device = choose_device(settings.device)
    with TemporaryDirectory() as cache, new_folder(output) if output else nullcontext() as folder:
        sources = Sources(Path(cache), settings, topics or Topics(), full_size=True)
        drives = [drive for each in data if not Path(each).exists() and (drive := named_drive(each))]
        clips = [] if set(parts) == {"around"} else sources.gather(data, read_split(split) if split else None, "val")
        clips = [clip for clip in clips if clip.samples[0].baseline_m >= 0]
        realism = {"fid": picture_realism(device)} if fid else {}
        realism |= {"fvd": clip_realism(i3d, device)} if i3d else {}
        if folder:
            folder.mkdir()
        # The clips are rectified already.
        settings = replace(settings, hfov=0.0, calibration="")
        results, panoramas = _scores(clips, settings, parts, folder, baselines, realism), Tally()
        for drive in drives if "around" in parts else ():
            panoramas.add(score_panorama(drive, settings))
        results["view all round, after 10 s"] = panoramas.means()
        results = {name: scores for name, scores in results.items() if scores}
        if not results:
            raise InputError(
                "nothing to score: give videos of over 3 seconds, depth, stereo pairs or labelled pictures; "
                "`--only around` needs `synthetic`"
            )
        if folder:
            (folder / "scores.json").write_text(json.dumps(results, indent=2))
    return results


def _scores(
    clips: list[Clip], settings: Settings, parts: Collection[str], folder: Path | None, baselines: bool,
    realism: dict[str, Realism],
) -> dict[str, Scores]:  # fmt: skip
    videos = [clip for clip in clips if clip.is_video and len(clip.samples) > 1]
    singles = [sample for clip in clips for sample in clip.samples if sample.is_wanted]
    labelled = [sample for clip in clips if not clip.is_video for sample in clip.samples if sample.labels] or [
        s for s in singles if s.labels
    ]
    results: dict[str, Scores] = {}
    if "stream" in parts and videos:
        stream = Stream(settings)
        with new_video(folder / "side-by-side.mp4") if folder else nullcontext() as video:
            for clip in videos:
                stream.add(clip, video)
        results |= stream.results()
        if folder and stream.curves:
            _plot(stream, folder / "uncertainty.png")
    if "clips" in parts and any(len(clip.samples) >= CLIP_FRAMES for clip in videos):
        results["wide view, the paper's protocol"] = score_clips(videos, settings, realism)
    if "pose" in parts:
        results["pose without odometry"] = score_pose([c for c in videos if any(s.pose for s in c.samples)], settings)
    if "depth" in parts and settings.networks:
        results["depth from one picture"] = score_prior([s for s in singles if s.lidar or s.depth], settings)
    if "labels" in parts and labelled and settings.networks:
        results["labels"] = score_labels(labelled, settings)
    if "stereo" in parts and (pairs := [sample for sample in singles if sample.partner]):
        results |= score_stereo(pairs, settings, baselines)
    return results


def _plot(stream: Stream, path: Path) -> None:
    figure = Figure((10, 4), layout="constrained")
    removal, honesty = figure.subplots(1, 2)
    for name, curves in stream.curves.items():
        removal.plot(np.arange(20) / 20, np.mean(curves, 0), label=name)
    removal.set(title="Sparsification", xlabel="share of the sides removed", ylabel="mean squared error")
    for name, (bins, _) in stream.calibrations().items():
        honesty.plot(*bins.T, ".-", label=name)
    honesty.axline((0, 0), slope=1, color="grey", linestyle=":")
    honesty.set(title="Calibration", xlabel="expected error", ylabel="actual error")
    removal.legend()
    honesty.legend()
    figure.savefig(path)
