"""Order statistics of a few thousand values, where the overhead of NumPy's own would be most of the cost."""

import numpy as np


def quantile(values: np.ndarray, share: float) -> float:
    """One of the values, not a mean of two."""
    rank = int(share * (values.size - 1) + 0.5)
    return float(np.partition(values, rank, axis=None)[rank])


def median(values: np.ndarray) -> float:
    return quantile(values, 0.5)
