"""Converts the arrays of any framework to NumPy, without importing the framework."""

from typing import Any

import numpy as np


def as_numpy(value: Any) -> np.ndarray:
    """Convert a NumPy, PyTorch, JAX or TensorFlow array, or a list, to a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which torch cannot hand to NumPy
            import ml_dtypes

            return np.asarray(value.float(), ml_dtypes.bfloat16)
    return np.asarray(value)
