"""What `fov-extrapolation train` is asked to do."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class TrainOptions:
    data: list[str]
    output: Path
    minutes: float = 10.0
    steps: int = 0  # if set, the budget in place of `minutes`
    batch: int = 8
    learning_rate: float = 0.0  # 0 takes the task's own
    workers: int = 1
    seed: int = 0
    device: str = "auto"
    weights: Path | None = None
    from_scratch: bool = False
    teacher: Path | None = None
    split: Path | None = None
    held_out: float = 0.08
    cache: Path | None = None
    hfov: float = 0.0
    calibration: str = ""
    image: str = ""
    odom: str = ""
    recipe: dict[str, str] = field(default_factory=dict)  # the task's own settings

    @property
    def start(self) -> Path | None:
        return None if self.from_scratch else self.weights

    @property
    def cache_folder(self) -> Path:
        return self.cache or self.output / "cache"
