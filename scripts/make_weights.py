"""Makes all the networks from folders of data. Run it again with the same arguments to resume.

    python -m scripts.make_weights --data FOLDER… --output runs/all [--budget trial|cpu|gpu] [--start WEIGHTS]

Each stage is one `fov-extrapolation train` run in a folder of its own. The result is OUTPUT/weights.
"""

import argparse
import math
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.networks.large_scene import LargeSceneNetwork
from fov_extrapolation_ros.networks.weights import SHIPPED, file_of
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.train import train


@dataclass(frozen=True)
class Budget:
    """Shares of a stage's own figures, which are a GPU's."""

    steps: float
    batch: float
    data: float  # of the synthetic stills and the episodes
    workers: int
    pictures: int  # of each set, that DINOv2 sees; 0 leaves that to the device
    tunes_dinov2: bool = False


@dataclass(frozen=True)
class Stage:
    name: str
    network: str
    steps: int
    batch: int
    learning_rate: float = 0.0
    is_foundation: bool = False  # left out when trained weights are given to start from
    synthetic: tuple[str, ...] = ("synthetic-stills:{stills}",)
    recipe: dict[str, str] = field(default_factory=dict)


# A trial tries every stage on the data within minutes, and its weights are of no use.
BUDGETS = {
    "trial": Budget(0, 0, 0.002, 0, 4),
    "cpu": Budget(1, 0.15, 0.3, 0, 0),
    "gpu": Budget(1, 1, 1, 14, 0, tunes_dinov2=True),
}
_VIDEOS = ("synthetic:1", "synthetic-room:1")
_COUNTS = {"stills": 3000, "episodes": 340}
_TAUGHT, _EPISODES = {"pictures": "{pictures}"}, {"episodes": "{episodes}", "streams": "2"}
_RESTARTED = {"restart": "true", "end_to_end": "true", "matching": "1", "perceptual": "0"}
STAGES = (
    Stage("large-start", "teacher", 5600, 40, is_foundation=True, recipe={"tuned": "true"}),
    Stage("large", "teacher", 1900, 40, 4e-4, recipe=_TAUGHT),
    Stage("scene-start", "labels", 15000, 64, is_foundation=True, recipe=_TAUGHT),
    Stage("motion", "depth", 3000, 64, 1.2e-3, is_foundation=True),
    Stage("scene", "labels", 3300, 64, 3e-4, recipe=_TAUGHT),
    Stage("stereo", "stereo", 100, 12, 1.5e-4, recipe=_RESTARTED),
    Stage("stereo-final", "stereo", 250, 12, 5e-4, recipe={"phases": "3", "confidence": "3", "photos": "0.25"}),
    Stage("aggregator-start", "aggregator", 3000, 16, is_foundation=True, synthetic=_VIDEOS, recipe=_EPISODES),
    Stage("aggregator", "aggregator", 4700, 16, 1.5e-3, synthetic=_VIDEOS, recipe=_EPISODES),
)


def make_weights(data: list[str], output: Path, budget: Budget, start: Path | None, device: str) -> Path:
    weights = teacher = start
    counts = {name: math.ceil(budget.data * count) for name, count in _COUNTS.items()} | {"pictures": budget.pictures}
    stages = [each for each in STAGES if not (start and each.is_foundation)]
    for seed, stage in enumerate(each for each in stages if budget.tunes_dinov2 or "tuned" not in each.recipe):
        folder, done, is_large = output / stage.name, output / f"{stage.name}.done", stage.network == "teacher"
        synthetic = [source.format(**counts) for source in stage.synthetic]
        recipe = {name: value.format(**counts) for name, value in stage.recipe.items()}
        before = teacher if is_large else weights
        if not done.is_file():
            train(
                stage.network,
                TrainOptions(
                    [*data, *synthetic], folder, steps=max(2, round(budget.steps * stage.steps)),
                    batch=max(2, math.ceil(budget.batch * stage.batch)), learning_rate=stage.learning_rate, seed=seed,
                    workers=budget.workers, device=device, weights=before, from_scratch=not before,
                    teacher=None if is_large else teacher, cache=output / "cache", recipe=recipe,
                ),
            )  # fmt: skip
            if not start:
                _drop_shipped(folder)
            done.touch()
        teacher, weights = (folder, weights) if is_large else (teacher, folder)
    assert weights and teacher
    (output / "weights").mkdir(exist_ok=True)
    for path in [*weights.glob("*.safetensors"), file_of(teacher, LargeSceneNetwork.name)]:
        shutil.copyfile(path, output / "weights" / path.name)
    return output / "weights"


def _drop_shipped(folder: Path) -> None:
    """`train` fills a folder up with shipped networks, and none of those may enter a run from nothing."""
    for shipped in SHIPPED.glob("*.safetensors"):
        if (own := folder / shipped.name).is_file() and own.read_bytes() == shipped.read_bytes():
            own.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", required=True, help="folders that hold the model card's data sets")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--budget", choices=BUDGETS, default="cpu")
    parser.add_argument("--start", type=Path, help="go on from these weights, and not from ImageNet's")
    parser.add_argument("--device", default="auto")
    asked = parser.parse_args()
    try:
        folder = make_weights(asked.data, asked.output, BUDGETS[asked.budget], asked.start, asked.device)
    except InputError as error:
        parser.exit(1, f"{error}\n")
    print(f"The weights are in {folder}")


if __name__ == "__main__":
    main()
