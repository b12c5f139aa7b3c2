"""Data echoing: while a GPU would wait for the loader, it trains on recent batches again."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fov_extrapolation_ros.training.tasks.task import Batch

MOST_KEPT, _MOST_ECHOES = 128, 7


def echoed(
    batches: Iterator[Batch], upload: Callable[[Batch], Batch], room_bytes: float, random: np.random.Generator
) -> Iterator[Batch]:
    """`batches` is endless. The kept ones fill about `room_bytes` of the device."""
    recent: deque[Batch] = deque(maxlen=MOST_KEPT)
    with ThreadPoolExecutor(1) as loader:
        coming = loader.submit(next, batches)
        while True:
            batch, coming = upload(coming.result()), loader.submit(next, batches)
            size = sum(each.nbytes for each in tree_leaves(batch) if isinstance(each, Tensor))
            while recent and size * (len(recent) + 1) > room_bytes:
                recent.popleft()
            recent.append(batch)
            yield batch
            for _ in range(min(_MOST_ECHOES, len(recent) - 1)):
                if coming.done():
                    break
                yield recent[random.integers(len(recent))]
