"""A Loader as a tf.data.Dataset. Importing this imports TensorFlow."""

import gc
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from pixfeed.base.errors import ConfigError
from pixfeed.base.text import is_text
from pixfeed.loader.frameworks import keras_steps, running_method

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader


def _spec(array: Any, mixed_sizes: bool) -> Any:
    varies = mixed_sizes and len(array.shape) > 2
    shape = [None] * len(array.shape) if varies else (None, *array.shape[1:])
    return tf.TensorSpec(shape, tf.string if is_text(array) else tf.as_dtype(array.dtype))


class _TensorFlowEpoch:
    """The progress of one epoch that tf.data is reading."""

    is_whole = False

    def is_ahead(self) -> bool:
        """Return whether tf.data may hold batches that the model has not seen.

        The last batches may wait in a prefetch or shuffle buffer for as long as an iterator lives.
        """
        kinds = {type(it) for it in gc.get_objects()}
        return not self.is_whole or any(issubclass(kind, tf.data.Iterator) for kind in kinds)


def _follow_initial_epoch(loader: "Loader") -> None:
    """Skip the passes that a resumed Keras `fit` has had, if the loader is still at its start.

    Only whole passes are skipped, because this loader may hold the validation rows.
    """
    if "keras" not in sys.modules or loader._start()[:2] != (0, 0):
        return
    for frame in sys._current_frames().values():  # tf.data calls us on a thread of its own
        fit = running_method(sys.modules["keras"].Model, "fit", frame=frame)
        if epochs := fit.get("initial_epoch"):
            loader.set_epoch(math.ceil(epochs * keras_steps(fit, len(loader)) / len(loader)))


def _one_pass(loader: "Loader") -> Iterator[Any]:
    _follow_initial_epoch(loader)
    own = _TensorFlowEpoch()
    yield from loader._serve(loader._endless, None, ahead=own.is_ahead)
    own.is_whole = True


def as_tf_dataset(loader: "Loader") -> Any:
    first = loader.peek()
    mixed_sizes = bool(loader._builder.shaping.mixed_sizes)
    columns = first.values() if isinstance(first, dict) else first
    if any(isinstance(column, list) for column in columns):
        raise ConfigError("to_tf needs arrays; pass pad_lists= and mixed_sizes='pad'")
    signature = tf.nest.map_structure(lambda array: _spec(array, mixed_sizes), first)
    data = tf.data.Dataset.from_generator(lambda: _one_pass(loader), output_signature=signature)
    whole = not loader._endless and not loader._start().position
    return data.apply(tf.data.experimental.assert_cardinality(len(loader))) if whole else data
