"""What the tests of shift share, with and without frameworks."""

import numpy as np


def linear(images):
    return (images.reshape(len(images), -1)[:, :15] - 0.5) @ np.random.default_rng(0).normal(
        0, 2, (15, 5)
    )
