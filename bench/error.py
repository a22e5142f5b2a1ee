"""The project's measure of error."""

import math

import numpy as np

from bench.cache import Array, Tensors

MAX_ERROR = 1e-4


def tensor_error(actual: Array, reference: Array) -> float:
    """‖a - b‖₂ / ‖b‖₂, or ‖a‖₂ if b is zero. Infinite where shapes, types, integers, NaNs or infinities differ."""
    if actual.shape != reference.shape or actual.dtype != reference.dtype:
        return math.inf
    if reference.dtype.kind in "biu":
        return 0.0 if np.array_equal(actual, reference) else math.inf
    finite = np.isfinite(actual) & np.isfinite(reference)
    if not np.array_equal(actual[~finite], reference[~finite], equal_nan=True):
        return math.inf
    a, b = actual[finite].astype(np.float64), reference[finite].astype(np.float64)
    return float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0))


def worst_error(actual: Tensors, reference: Tensors) -> float:
    """The error of the worst output; infinite if one is missing."""
    return max(tensor_error(actual[name], value) if name in actual else math.inf for name, value in reference.items())
