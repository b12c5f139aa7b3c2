"""Makes all four networks from folders of data. Run it again with the same arguments to resume.

    python -m scripts.make_weights --data FOLDER… --output runs/all [--budget cpu|gpu] [--start WEIGHTS]

Each stage is one `fov-extrapolation train` run in a folder of its own. The result is OUTPUT/weights.
"""

import argparse
import math
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.networks.weights import SHIPPED
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.train import train


@dataclass(frozen=True)
class Budget:
    """Shares of a stage's own figures, which are a GPU's."""

    steps: float
    batch: float
    data: float  # of the synthetic stills and the episodes
    workers: int


@dataclass(frozen=True)
class Stage:
    name: str
    network: str
    steps: int
    batch: int
    learning_rate: float = 0.0
    from_scratch: bool = False
    is_foundation: bool = False  # left out when trained weights are given to start from
    synthetic: tuple[str, ...] = ()
    recipe: dict[str, str] = field(default_factory=dict)


BUDGETS = {"cpu": Budget(1, 0.15, 0.35, 0), "gpu": Budget(1, 1, 1, 14)}
_STILLS, _VIDEOS = ("synthetic-stills:{stills}",), ("synthetic:1", "synthetic-room:1")
_COUNTS = {"stills": 3000, "episodes": 340}
_EPISODES = {"episodes": "{episodes}", "streams": "2"}
STAGES = (
    Stage("teacher", "teacher", 1300, 16, 1.6e-3, from_scratch=True),
    Stage("scene-start", "labels", 4000, 64, from_scratch=True, is_foundation=True, synthetic=_STILLS),
    Stage("motion", "depth", 3000, 64, 1.2e-3, is_foundation=True, synthetic=_STILLS),
    Stage("scene", "labels", 11000, 64, 1.5e-3, synthetic=_STILLS),
    Stage("stereo", "stereo", 620, 8, 1e-3, from_scratch=True, recipe={"end_to_end": "true", "matching": "1"}),
    Stage("stereo-final", "stereo", 1500, 8, 4e-3, recipe={"phases": "3", "confidence": "3"}),
    Stage("aggregator-start", "aggregator", 3000, 16, 0, True, is_foundation=True, synthetic=_VIDEOS, recipe=_EPISODES),
    Stage("aggregator", "aggregator", 4700, 16, 1.5e-3, synthetic=_VIDEOS, recipe=_EPISODES),
)


def make_weights(data: list[str], output: Path, budget: Budget, start: Path | None, device: str) -> Path:
    weights, teacher = start, None
    counts = {name: math.ceil(budget.data * count) for name, count in _COUNTS.items()}
    for seed, stage in enumerate(each for each in STAGES if not (start and each.is_foundation)):
        folder, done = output / stage.name, output / f"{stage.name}.done"
        synthetic = [source.format(**counts) for source in stage.synthetic]
        recipe = {name: value.format(**counts) for name, value in stage.recipe.items()}
        if not done.is_file():
            train(
                stage.network,
                TrainOptions(
                    [*data, *synthetic], folder, steps=max(2, round(budget.steps * stage.steps)),
                    batch=math.ceil(budget.batch * stage.batch), learning_rate=stage.learning_rate, seed=seed,
                    workers=budget.workers, device=device, weights=weights, from_scratch=stage.from_scratch,
                    teacher=teacher, cache=output / "cache", recipe=recipe,
                ),
            )  # fmt: skip
            if not start:
                _drop_shipped(folder)
            done.touch()
        if stage.network == "teacher":
            teacher = folder
        else:
            weights = folder
    assert weights
    (output / "weights").mkdir(exist_ok=True)
    for path in weights.glob("*.safetensors"):
        shutil.copyfile(path, output / "weights" / path.name)
    return output / "weights"


def _drop_shipped(folder: Path) -> None:
    """`train` fills a folder up with shipped networks, and none of those may enter a run from nothing."""
    for shipped in SHIPPED.glob("*.safetensors"):
        if (folder / shipped.name).read_bytes() == shipped.read_bytes():
            (folder / shipped.name).unlink()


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
