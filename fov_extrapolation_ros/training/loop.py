"""The training loop of every network: seeded, budgeted, resumable, on one device or many."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import broadcast, send_to_device, set_seed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from tqdm import tqdm

from fov_extrapolation_ros.backends.devices import choose_device, has_bfloat16
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.networks.weights import Network, read_tensors, save_network, write_tensors
from fov_extrapolation_ros.training.echo import echoed
from fov_extrapolation_ros.training.options import TrainOptions
from fov_extrapolation_ros.training.report import write_report
from fov_extrapolation_ros.training.stepping import Stepper
from fov_extrapolation_ros.training.tasks.task import Batch, Task

_REPORTS, _SETTLING_BATCHES = 6, 60
_ECHOED_SHARE = 0.35  # of a GPU's memory
_CHECKPOINT_S = 60.0
_log = logging.getLogger(__name__)


def start_accelerator(options: TrainOptions) -> Accelerator:
    device = choose_device(options.device)
    if device.index is not None:
        torch.cuda.set_device(device)
    precision = "bf16" if has_bfloat16(device) else "fp16" if device.type == "cuda" else "no"
    set_seed(options.seed)
    # Phases and ablations leave some layers idle.
    idle_layers = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return Accelerator(cpu=device.type == "cpu", mixed_precision=precision, kwargs_handlers=[idle_layers])


class _Stream(IterableDataset[Batch]):
    def __init__(self, task: Task, size: int, seed: tuple[int, ...]) -> None:
        self._task, self._size, self._seed = task, size, seed

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        return self._task.batches(False, self._size, np.random.default_rng([*self._seed, worker.id if worker else 0]))


class Loop:
    def __init__(self, task: Task, name: str, options: TrainOptions, accelerator: Accelerator) -> None:
        self._task, self._options, self._accelerator = task, options, accelerator
        self._name, self._checkpoint = name, checkpoint_of(options.output, name)
        shares = defaultdict(list)
        for parameter_name, parameter in task.to(accelerator.device).named_parameters():
            if parameter.requires_grad:
                shares[task.rate_share(parameter_name)].append((parameter_name, parameter))
        self._names = [name for named in shares.values() for name, _ in named]  # in the optimiser's order
        groups = [{"params": [each for _, each in named], "share": share} for share, named in shares.items()]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.05, fused=True)
        self._step, self._spent_s = 0, 0.0
        self._history: list[dict[str, float]] = []
        if self._checkpoint.is_file():
            self._resume()

    @property
    def _progress(self) -> float:
        options = self._options
        return self._step / options.steps if options.steps else self._spent_s / (60 * options.minutes)

    def _batches(self, seed: tuple[int, ...]) -> Iterator[Batch]:
        options, device = self._options, self._accelerator.device
        stream, is_gpu = _Stream(self._task, options.batch, seed), device.type == "cuda"
        loaded: Iterator[Batch] = iter(DataLoader(stream, None, num_workers=options.workers, pin_memory=is_gpu))
        if not is_gpu:
            return loaded
        room_bytes = _ECHOED_SHARE * torch.cuda.mem_get_info(device)[0]
        upload = partial(send_to_device, device=device, non_blocking=True)
        return echoed(loaded, upload, room_bytes, np.random.default_rng(seed))

    def run(self) -> None:
        accelerator, options, task = self._accelerator, self._options, self._task
        seed = options.seed, accelerator.process_index, self._step
        torch.manual_seed(int(np.random.default_rng(seed).integers(2**31)))
        step = Stepper(task, self._optimiser, accelerator)
        batches = self._batches(seed)
        bar = tqdm(desc=self._name, total=100, unit="%", disable=None if accelerator.is_main_process else True)
        started, saved_s = time.monotonic() - self._spent_s, self._spent_s
        recent: list[dict[str, torch.Tensor]] = []
        while (progress := self._progress) < 1:
            rate = (options.learning_rate or task.learning_rate) * task.rate_at(progress)
            if (batch := next(batches, None)) is None:
                raise InputError(f"no picture of the data can teach `{self._name}`: add labels or depth to --data")
            recent = [*recent[-49:], step(batch, progress, rate)]
            self._step, self._spent_s = self._step + 1, time.monotonic() - started
            if accelerator.num_processes > 1:  # all must stop at the same step
                self._spent_s = float(broadcast(torch.tensor(self._spent_s, device=accelerator.device)))
            bar.update(min(100, int(100 * self._progress)) - bar.n)
            is_due = int(self._progress * _REPORTS) > int(progress * _REPORTS)
            if accelerator.is_main_process and (is_due or self._spent_s - saved_s > _CHECKPOINT_S):
                if self._progress >= 1:
                    self._settle(batches, progress)
                if is_due:
                    self._report(_means(recent), progress)
                self._save()
                saved_s = self._spent_s
        bar.close()
        accelerator.wait_for_everyone()
        accelerator.free_memory()

    @torch.no_grad()
    def _settle(self, batches: Iterator[Batch], progress: float) -> None:
        """Batch statistics follow the last few batches. If those are small, the mean of many serves better."""
        self._task.train()(self._task.resumed(next(batches)), progress)  # the task may fix some of them
        layers = [layer for layer in self._task.modules() if isinstance(layer, torch.nn.BatchNorm2d) and layer.training]
        for count, batch in enumerate(islice(batches, min(_SETTLING_BATCHES, self._step) if layers else 0), 1):
            for layer in layers:
                layer.momentum = 1 / count
            self._task(self._task.resumed(batch), progress)

    @torch.no_grad()
    def _report(self, training: dict[str, float], progress: float) -> None:
        held_out, pictures = [], []
        for batch in islice(
            self._task.eval().batches(True, self._options.batch, np.random.default_rng(0)), self._task.held_out_batches
        ):
            terms, pictures = self._task(self._task.resumed(send_to_device(batch, self._accelerator.device)), progress)
            held_out.append(terms)
        self._task.calibrate(_means(held_out))
        row = training | {f"held_out_{name}": value for name, value in _means(held_out).items()}
        self._history.append({"step": self._step, "minutes": self._spent_s / 60} | row)
        _log.info("%s: %s", self._name, ", ".join(f"{name} {value:.4g}" for name, value in self._history[-1].items()))
        write_report(self._options.output, self._name, self._history, pictures)

    def _trained_state(self) -> dict[str, Any]:
        frozen = {name for name, parameter in self._task.named_parameters() if not parameter.requires_grad}
        return {name: values for name, values in self._task.state_dict().items() if name not in frozen}

    def _save(self) -> None:
        for network in self._task.networks:
            save_network(network, self._options.output)
        tensors = {f"task.{name}": values for name, values in self._trained_state().items()}
        for index, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": values for name, values in state.items()}
        write_tensors(
            self._checkpoint, tensors, {"step": self._step, "spent_s": self._spent_s, "history": self._history}
        )

    def _resume(self) -> None:
        tensors, facts = read_tensors(self._checkpoint)
        # Version 0.1.0 called the discriminators judges.
        stored = {name.replace("_judge.", "_discriminator."): each for name, each in _under("task.", tensors).items()}
        own = dict(stored)
        for prefix, module in self._task.named_modules():
            if isinstance(module, Network):
                migrated = module.migrated(_under(f"{prefix}.", stored))
                own |= {f"{prefix}.{name}": values for name, values in migrated.items()}
        if {n: v.shape for n, v in own.items()} != {n: v.shape for n, v in self._trained_state().items()}:
            raise InputError(f"{self._checkpoint} is from another architecture or recipe: choose a new --output")
        self._task.load_state_dict(own, strict=False)
        # The optimiser numbers its parameters, and an older checkpoint has fewer.
        states = {
            self._names.index(name): state
            for index, name in enumerate(name for name in self._names if name in stored)
            if stored[name].shape == own[name].shape and (state := _under(f"optimiser.{index}.", tensors))
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": states})
        self._step, self._spent_s, self._history = facts["step"], facts["spent_s"], facts["history"]
        _log.info("%s: resuming at step %d", self._name, self._step)


def _under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}


def checkpoint_of(output: Path, name: str) -> Path:
    return output / f"{name}.checkpoint"


def _means(rows: list[dict[str, torch.Tensor]]) -> dict[str, float]:
    names = rows[-1] if rows else ()
    return {name: float(torch.stack([row[name] for row in rows if name in row]).mean()) for name in names}
