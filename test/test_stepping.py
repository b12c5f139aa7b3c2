"""Training steps as CUDA graphs, and batches that come round again."""

import threading
from itertools import count, islice

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from support import command
from torch.utils._pytree import tree_map_only
from training_support import QUICK, write_kitti

from fov_extrapolation_ros.training.echo import echoed
from fov_extrapolation_ros.training.loop import Loop
from fov_extrapolation_ros.training.losses.perceptual import Perceptual
from fov_extrapolation_ros.training.stepping import Stepper
from fov_extrapolation_ros.training.tasks.task import CARRIED, Task


@pytest.fixture(scope="module")
def kitti_like(tmp_path_factory):
    return write_kitti(tmp_path_factory.mktemp("kitti"))


@pytest.mark.parametrize(
    "words", ["labels --set distil=false", "depth", "stereo --set end_to_end=true", "aggregator --set episodes=1"]
)
def test_no_task_waits_for_its_device(kitti_like, tmp_path, monkeypatch, words):
    """A meta tensor has no values, so reading one fails, as does mixing it with the host's."""
    tasks = []
    monkeypatch.setattr(Loop, "run", lambda loop: tasks.append(loop._task))
    monkeypatch.setattr(Perceptual, "as_loss", lambda self, *pair: self(*pair).mean())
    assert not command("train", *words.split(), "--data", kitti_like, "--output", tmp_path, "--held-out", 0, *QUICK)
    (task,) = tasks
    batch = tree_map_only(torch.Tensor, lambda x: x.to("meta"), next(task.batches(False, 2, np.random.default_rng(0))))
    terms = task.to("meta").train()(task.resumed(batch), 0)[0]
    assert len(terms) > 3 and all(each.is_meta for each in terms.values())


class Counting(Task):
    """Fits one number to each batch's, and carries their sum. From half way on it fits their negative."""

    def __init__(self, device):
        super().__init__()
        self.value, self.total = torch.nn.Parameter(torch.zeros(())), torch.zeros((), device=device)

    def resumed(self, batch):
        return batch | {CARRIED: self.total}

    def regime(self, progress):
        return progress > 0.5

    def forward(self, batch, progress):
        batch[CARRIED] += batch["x"].sum()
        return {"miss": (self.value - batch["x"].mean() * (-1 if progress > 0.5 else 1)).square()}, []


def test_steps_follow_the_batch_the_rate_and_the_regime(device, request):
    AcceleratorState._reset_state(True)
    request.addfinalizer(lambda: AcceleratorState._reset_state(True))
    task, plain = Counting(device).to(device), Counting("cpu")
    optimiser = torch.optim.AdamW([{"params": task.parameters(), "share": 0.5}], fused=True)
    step, reference = Stepper(task, optimiser, Accelerator(cpu=device.type == "cpu")), torch.optim.AdamW([plain.value])
    for n in range(24):
        x, progress, rate = torch.full((1 + n % 2,), n / 50), n / 23, 0.1 / (1 + n)
        found, wanted = step({"x": x.to(device)}, progress, rate), plain(plain.resumed({"x": x}), progress)[0]
        reference.zero_grad()
        wanted["miss"].backward()
        reference.param_groups[0]["lr"] = rate / 2
        reference.step()
        assert float(found["miss"]) == pytest.approx(wanted["miss"].item(), abs=1e-5)
    assert float(task.total) == pytest.approx(float(plain.total))


def test_batches_are_echoed_only_while_the_loader_is_behind_and_within_their_room():
    may_go_on = threading.Event()

    def loader():
        for n in count():
            if n == 10:
                may_go_on.wait(10)
            yield {"x": torch.tensor(n, dtype=torch.int32)}

    batches = (int(each["x"]) for each in echoed(loader(), lambda batch: batch, 16, np.random.default_rng(0)))
    assert 9 in batches and set(islice(batches, 3)) <= {6, 7, 8, 9}
    may_go_on.set()
    assert next(batches) == 10
