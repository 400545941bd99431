"""Takes the arrays of any framework, without importing one."""

from typing import Any

import numpy as np


def as_numpy(value: Any) -> np.ndarray:
    """An array on the host, from one of NumPy, PyTorch, JAX or TensorFlow, or from a list."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # which torch cannot hand to NumPy
            import ml_dtypes

            return np.asarray(value.float(), ml_dtypes.bfloat16)
    return np.asarray(value)
