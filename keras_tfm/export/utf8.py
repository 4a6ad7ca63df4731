"""Between UTF-8 and code points, both as int32 vectors that are not empty."""

import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.text.typed.arrays import nonzero, select

_REPLACEMENT = 0xFFFD


def character_lengths(text: Tensor) -> Tensor:
    """The bytes of the valid UTF-8 character that starts at each position, or else 0."""
    by_lead = np.repeat([1, 0, 2, 3, 4, 0], [0x80, 0x42, 0x1E, 0x10, 5, 11]).astype("int32")
    lowest, highest = np.full(256, 0x80, "int32"), np.full(256, 0xBF, "int32")
    lowest[[0xE0, 0xF0]] = 0xA0, 0x90  # no overlong forms
    highest[[0xED, 0xF4]] = 0x9F, 0x8F  # no surrogates, and nothing past U+10FFFF
    lengths, padded = tf.gather(by_lead, text), tf.concat([text, [0, 0, 0]], axis=0)
    second, third, fourth = padded[1:-2], padded[2:-1], padded[3:]
    valid = (lengths < 2) | (second >= tf.gather(lowest, text)) & (
        second <= tf.gather(highest, text)
    )
    valid &= (lengths < 3) | tf.equal(third // 64, 2)
    valid &= (lengths < 4) | tf.equal(fourth // 64, 2)
    return tf.where(valid, lengths, 0)


def decode(text: Tensor) -> Tensor:
    """Each invalid byte is U+FFFD."""
    return tf.cond(tf.reduce_max(text) < 0x80, lambda: text, lambda: _decode(text))


def _decode(text: Tensor) -> Tensor:
    lengths = character_lengths(text)
    earlier = tf.concat([[0, 0, 0], lengths], axis=0)
    starts = nonzero((earlier[2:-1] < 2) & (earlier[1:-2] < 3) & (earlier[:-3] < 4))
    lengths = tf.gather(lengths, starts)
    rows = tf.gather(tf.concat([text, [0, 0, 0]], axis=0), starts[:, None] + tf.range(4))
    # For each length: what each byte is worth, and what the marks in their top bits add up to.
    worth = np.array([[64 ** (n - 1 - i) if i < n else 0 for i in range(4)] for n in range(5)])
    marks = worth[:, 0] * [0, 0, 0xC0, 0xE0, 0xF0] + worth[:, 1:].sum(axis=1) * 0x80
    marks[0] = -_REPLACEMENT
    codes = tf.reduce_sum(rows * tf.gather(worth.astype("int32"), lengths), axis=1)
    return codes - tf.gather(marks.astype("int32"), lengths)


def encode(codes: Tensor) -> Tensor:
    codes = codes[:, None]
    following = tf.reduce_sum(tf.cast(codes >= [0x80, 0x800, 0x10000], tf.int32), 1, keepdims=True)
    places = tf.constant([3, 2, 1, 0])  # how many bytes follow each
    bits = codes // [64**3, 64**2, 64, 1]
    lead = bits + tf.gather([0, 0xC0, 0xE0, 0xF0], following)
    text = tf.where(tf.equal(places, following), lead, 0x80 + bits % 64)
    return select(tf.reshape(text, [-1]), tf.reshape(places <= following, [-1]))
