"""A Loader as a tf.data.Dataset. Importing this imports TensorFlow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from pixfeed.base.errors import ConfigError
from pixfeed.base.text import is_text

if TYPE_CHECKING:
    from pixfeed.loader.loader import Loader


def _spec(array: Any, mixed_sizes: bool) -> Any:
    varies = mixed_sizes and len(array.shape) > 2
    shape = [None] * len(array.shape) if varies else (None, *array.shape[1:])
    return tf.TensorSpec(shape, tf.string if is_text(array) else tf.as_dtype(array.dtype))


def _one_pass(loader: "Loader", empty: Any) -> Iterator[Any]:
    """An epoch and then `empty`. The loader refuses to give a state while this is open.

    tf.data closes a generator as soon as it runs out, when its last batches may still wait in a
    prefetch buffer. So an empty batch marks the end instead. The generator then stays open until
    the caller lets go of the iterator, which shows that the model has had the whole epoch.
    """
    reader = object()
    try:
        yield from loader._serve(loader._endless, None, ahead=reader)
        yield empty
    finally:
        is_whole = loader._at_end() or not loader._place.position
        if loader._ahead is reader and is_whole and not loader._endless:
            loader._ahead = None


def _has_rows(*batch: Any) -> Any:
    return tf.shape(tf.nest.flatten(batch)[0])[0] > 0


def as_tf_dataset(loader: "Loader") -> Any:
    first, mixed_sizes = loader.peek(), bool(loader._builder.shaping.mixed_sizes)
    columns = first.values() if isinstance(first, dict) else first
    if any(isinstance(column, list) for column in columns):
        raise ConfigError("to_tf needs arrays; pass pad_lists= and mixed_sizes='pad'")
    signature = tf.nest.map_structure(lambda array: _spec(array, mixed_sizes), first)
    empty = tf.nest.map_structure(lambda array: array[:0], first)
    data = tf.data.Dataset.from_generator(
        lambda: _one_pass(loader, empty), output_signature=signature
    ).take_while(_has_rows)
    whole = not loader._endless and not loader._start().position
    return data.apply(tf.data.experimental.assert_cardinality(len(loader))) if whole else data
