"""Hands batches of one shape to `fit` in the form that the backend reads fastest."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_tfm import backend


def for_fit(batches: keras.utils.PyDataset) -> Any:
    """On TensorFlow, a dataset without autotuning, which Keras would turn on."""
    if backend.NAME != "tensorflow" or batches.workers > 1 or batches.use_multiprocessing:
        return batches

    import tensorflow as tf

    def epoch() -> Iterator[Any]:
        # Before a pass and not after it, since `steps_per_epoch` may leave one unfinished.
        batches.on_epoch_end()
        yield from map(batches.__getitem__, range(len(batches)))

    specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), batches[0])
    return untuned_dataset(epoch, specs, len(batches))


def untuned_dataset(epoch: Callable[[], Iterable[Any]], specs: Any, count: int) -> Any:
    """The `count` batches of `epoch()`, as a `tf.data.Dataset` without autotuning.

    When an epoch ends, tf.data may wait for the tuner's thread to wake: for as long as the epoch
    took, up to a minute.
    """
    import tensorflow as tf

    dataset = tf.data.Dataset.from_generator(epoch, output_signature=specs)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(2).with_options(options)
