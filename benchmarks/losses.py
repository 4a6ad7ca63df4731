"""A `tiny` training step with each loss, as the vocabulary grows."""

import keras
import numpy as np

import keras_tfm as tfm

ROWS, LENGTH = 64, 32
LOSSES = {
    "exact": tfm.TokenLoss,
    "sampled": tfm.SampledTokenLoss,
    "keras": lambda: keras.losses.SparseCategoricalCrossentropy(from_logits=True),
}


def stepping(loss, vocabulary_size):
    model = tfm.Transformer.from_preset("tiny", vocabulary_size)
    model.compile("adam", LOSSES[loss]())
    ids = np.random.default_rng(0).integers(4, vocabulary_size, (ROWS, LENGTH), "int32")

    def work():
        model.train_on_batch((ids, ids), ids)
        return ids.size

    return work
