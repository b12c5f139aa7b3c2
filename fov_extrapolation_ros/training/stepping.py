"""One step of the optimiser. Our networks are so small that launching their kernels takes longer than running them,
so on one GPU each kind of step is recorded as a CUDA graph.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

import torch
from accelerate import Accelerator
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from fov_extrapolation_ros.training.tasks.task import CARRIED, Batch, Task

Terms = dict[str, Tensor]
_REHEARSALS = 2  # steps before recording, in which kernels are chosen and the optimiser makes its state
_MOST_GRADIENT = 2.0


def can_record(accelerator: Accelerator) -> bool:
    """Gradients that are exchanged or scaled make the host wait."""
    return bool(accelerator.device.type == "cuda" and accelerator.num_processes == 1 and not accelerator.scaler)


class Stepper:
    def __init__(self, task: Task, optimiser: torch.optim.Optimizer, accelerator: Accelerator) -> None:
        self._task, self._accelerator = task, accelerator
        self._model, self._optimiser = accelerator.prepare(task, optimiser)
        self._taken: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, Callable[[Batch], Terms]] = {}
        if can_record(accelerator):
            self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            for group in self._optimiser.param_groups:
                group.update(lr=torch.zeros((), device=accelerator.device), capturable=True)

    def __call__(self, batch: Batch, progress: float, learning_rate: float) -> Terms:
        batch = self._task.resumed(batch)
        if not can_record(self._accelerator):
            for group in self._optimiser.param_groups:
                group["lr"] = learning_rate * group["share"]
            return self._step(batch, progress)
        for group in self._optimiser.param_groups:
            group["lr"].fill_(learning_rate * group["share"])
        leaves = tree_flatten(batch)[0]
        kind = self._task.regime(progress), *(each.shape if isinstance(each, Tensor) else each for each in leaves)
        self._taken[kind] += 1
        if self._taken[kind] <= _REHEARSALS:
            return self._rehearsed(batch, progress)
        if kind not in self._graphs:
            self._graphs[kind] = self._recorded(batch, progress)
        return self._graphs[kind](batch)

    def _step(self, batch: Batch, progress: float) -> Terms:
        self._optimiser.zero_grad()
        terms, _ = self._model.train()(batch, progress)
        self._accelerator.backward(sum(value for name, value in terms.items() if not name.endswith("_score")))
        self._accelerator.clip_grad_norm_(self._model.parameters(), _MOST_GRADIENT)
        self._optimiser.step()
        return {name: value.detach() for name, value in terms.items()}

    def _rehearsed(self, batch: Batch, progress: float) -> Terms:
        """On the stream that will record it."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            terms = self._step(batch, progress)
        torch.cuda.synchronize()
        return terms

    def _recorded(self, example: Batch, progress: float) -> Callable[[Batch], Terms]:
        graph, slots = torch.cuda.CUDAGraph(), tree_map_only(Tensor, Tensor.clone, example)
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            terms = self._step(slots, progress)
        return partial(_replayed, graph, slots, terms)


def _replayed(graph: torch.cuda.CUDAGraph, slots: Batch, terms: Terms, batch: Batch) -> Terms:
    _copy(slots, batch)
    graph.replay()
    _copy(batch.get(CARRIED), slots.get(CARRIED))
    return {name: value.clone() for name, value in terms.items()}


def _copy(target: object, source: object) -> None:
    for slot, values in zip(tree_flatten(target)[0], tree_flatten(source)[0], strict=True):
        if isinstance(slot, Tensor):
            slot.copy_(values)
