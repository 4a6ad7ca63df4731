"""The rules for typed text around a graph that translates sentences."""

from collections.abc import Callable

import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.export import utf8
from keras_tfm.export.branches import seldom
from keras_tfm.runtime.outcomes import BY_GRAVITY, MOVED, TOO_LONG, WHOLE
from keras_tfm.text.lines import MAX_LINE_CHARACTERS
from keras_tfm.text.typed.arrays import nonzero
from keras_tfm.text.typed.characters import LAST_RESERVED
from keras_tfm.text.typed.layout import (
    Layout,
    is_reserved,
    put_together,
    take_apart,
    without_strays,
)
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.shortcut import LONGEST_PLAIN, doubts

Outputs = dict[str, Tensor]  # `text`, `score` and `status`

_MOST_BYTES = 4 * MAX_LINE_CHARACTERS


def one_text(text: Tensor, rules: Profile, answer: Callable[[Tensor, Tensor], Outputs]) -> Outputs:
    """For a uint8 text. `answer(sentence, its number)` is traced once, in a loop.

    A plain sentence passes by all the rules, which take about as long as its translation.
    """
    is_unread = tf.size(text) > _MOST_BYTES
    framed = tf.concat([[0], _without_edges(text[: tf.where(is_unread, 0, _MOST_BYTES)]), [0]], 0)
    codes = utf8.decode(framed)
    too_long = is_unread | (tf.size(codes) > MAX_LINE_CHARACTERS + 2)
    is_plain = (tf.size(codes) <= LONGEST_PLAIN) & (tf.reduce_sum(doubts(codes, rules)) <= 0)

    def untouched(text: Tensor) -> tuple[Tensor, Layout]:
        # Of an open length, since the converter forgets a rank where two branches' shapes differ.
        return text, Layout(*[text] * len(Layout._fields))._replace(is_shouted=text < 0)

    def taken_apart(codes: Tensor) -> tuple[Tensor, Layout]:
        sentences, layout = take_apart(codes, rules)
        return utf8.encode(sentences), layout

    sentences, layout = seldom(~is_plain & ~too_long, taken_apart, codes, lambda: untouched(framed))
    edges = nonzero(tf.equal(sentences, 0))
    count = tf.size(edges) - 1

    def translate(
        number: Tensor, written: Tensor, total: Tensor, status: Tensor
    ) -> tuple[Tensor, ...]:
        sentence = sentences[edges[number] + 1 : edges[number + 1]]
        own = answer(tf.cast(sentence, tf.uint8), number)
        written = tf.concat([written, _without_edges(own["text"]), [0]], 0)
        return number + 1, written, total + own["score"], _graver(status, own["status"])

    scalar = tf.TensorShape([])
    _, written, total, status = tf.while_loop(
        lambda number, _, __, status: (number < count) & tf.not_equal(status, TOO_LONG),
        translate,
        (0, tf.zeros([1], tf.int32), 0.0, tf.where(too_long, TOO_LONG, WHOLE)),
        (scalar, tf.TensorShape([None]), scalar, scalar),
    )

    def joined(written: Tensor) -> tuple[Tensor, Tensor]:
        codes, is_moved = put_together(utf8.decode(written), layout, rules)
        return utf8.encode(codes), _graver(status, tf.where(tf.reduce_any(is_moved), MOVED, WHOLE))

    def finished(written: Tensor) -> tuple[Tensor, Tensor]:
        return tf.cond(is_plain, lambda: (without_strays(written), status), lambda: joined(written))

    is_refused = tf.equal(status, TOO_LONG)
    needs_more = ~is_refused & (~is_plain | tf.reduce_any(is_reserved(written)))
    written, status = seldom(needs_more, finished, written, lambda: (written, status))
    # The last slice is a constant one, or Python could not read an empty output.
    text = tf.cast(written, tf.uint8)[: tf.where(is_refused, 2, tf.size(written))][1:-1]
    score = tf.where(is_refused, 0.0, total / tf.cast(tf.maximum(count, 1), tf.float32))
    return {"text": text, "score": score, "status": status}


def many_texts(texts: Tensor, rules: Profile, answer: Callable[[Tensor], Outputs]) -> Outputs:
    """For a vector of strings. `answer` gets all their sentences, as one such vector."""
    too_long = tf.strings.length(texts) > _MOST_BYTES
    too_long |= tf.strings.length(texts, "UTF8_CHAR") > MAX_LINE_CHARACTERS
    sentences, layout = take_apart(_framed(tf.where(too_long, "", texts)), rules)
    found = answer(_unframed(sentences))
    codes, is_moved = put_together(_framed(found["text"]), layout, rules)

    def by_text(values: Tensor) -> Tensor:
        values = tf.cast(values, tf.float32)
        return tf.math.unsorted_segment_sum(values, layout.owners[:-1], tf.size(texts))

    status, own = (
        tf.zeros_like(texts, tf.int32),
        _graver(found["status"], tf.where(is_moved[:-1], MOVED, WHOLE)),
    )
    for value in BY_GRAVITY:
        status = tf.where(by_text(tf.equal(own, value)) > 0, value, status)
    too_long |= tf.equal(status, TOO_LONG)
    score = tf.math.divide_no_nan(by_text(found["score"]), by_text(tf.ones_like(found["score"])))
    return {
        "text": tf.where(too_long, "", _unframed(codes)),
        "score": tf.where(too_long, 0.0, score),
        "status": tf.where(too_long, TOO_LONG, status),
    }


def as_string(text: Tensor) -> Tensor:
    characters = tf.constant([bytes([byte]) for byte in range(256)])
    return tf.strings.reduce_join(tf.gather(characters, tf.cast(text, tf.int32)))


def _graver(first: Tensor, second: Tensor) -> Tensor:
    ranks = [BY_GRAVITY.index(status) for status in range(len(BY_GRAVITY))]
    return tf.where(tf.gather(ranks, first) < tf.gather(ranks, second), second, first)


def _without_edges(text: Tensor) -> Tensor:
    """A zero becomes another control character, which is dropped."""
    text = tf.cast(text, tf.int32)
    return tf.where(tf.equal(text, 0), LAST_RESERVED, text)


def _framed(texts: Tensor) -> Tensor:
    joined = tf.strings.reduce_join(tf.concat([[""], texts, [""]], 0), separator=" ")
    text = _without_edges(tf.io.decode_raw(joined, tf.uint8))
    edges = tf.concat([[0], tf.cumsum(tf.strings.length(texts) + 1)], 0)
    return utf8.decode(tf.tensor_scatter_nd_update(text, edges[:, None], tf.zeros_like(edges)))


def _unframed(codes: Tensor) -> Tensor:
    return tf.strings.split(as_string(utf8.encode(codes)), "\0")[1:-1]
