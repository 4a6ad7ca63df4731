"""One example's way through the tokenizers and the model, as a TensorFlow graph."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.export import graphs, typed_graph
from keras_tfm.export.subject import Subject
from keras_tfm.export.text_graph import detokenize, read
from keras_tfm.export.verification import named_outputs
from keras_tfm.ids import UNKNOWN_ID
from keras_tfm.runtime.outcomes import CUT, TOO_LONG, UNREAD, WHOLE
from keras_tfm.text.framing import SPACES, Role
from keras_tfm.text.predicting import call_on_ids


class Row(NamedTuple):
    """A text as `Framing.row` gives it. One that is too long is cut to a token."""

    ids: Tensor
    too_long: Tensor
    wanted: Tensor  # whether the model must see it
    joins: Tensor  # whether a space at the start of the output matters, as in `continuation`


def read_row(subject: Subject, text: Tensor) -> Row:
    assert subject.sides.reader is not None
    framing, limit = subject.framing, subject.options.max_source_length
    reader, prefix = subject.sides.reader, list(subject.sides.prefix_ids)
    ids, too_long = read(text, reader, limit + 1 - framing.added - len(prefix))
    ids = ids[: tf.where(too_long, 1, tf.size(ids))]
    has_text, wanted, joins = tf.size(ids) > 1, ~too_long, tf.constant(False)
    if framing.role is Role.SOURCE:
        wanted, ids = has_text, tf.concat([prefix, ids], axis=0) if prefix else ids
    elif framing.role is Role.PROMPT:
        ids = tf.concat([[framing.special_ids.start], ids], axis=0)[:-1]
        last = tf.cast(tf.concat([tf.zeros([1], tf.uint8), text], axis=0)[-1:], tf.int32)
        joins = has_text & tf.reduce_all(tf.not_equal(last, list(SPACES.encode())))
    else:
        ids = tf.where(has_text, ids, UNKNOWN_ID)[: tf.maximum(tf.size(ids) - 1, 1)]
    if framing.length:
        ids = padded_to(ids, framing.length, framing.special_ids.pad)
    elif framing.shortest > 1:
        ids = tf.pad(ids, [[0, tf.maximum(framing.shortest - tf.size(ids), 0)]])
    return Row(ids, too_long, wanted, joins)


def padded_to(x: Tensor, length: int, value: int = 0) -> Tensor:
    """Along the first axis, with a shape that is known."""
    amounts = [[0, length - tf.shape(x)[0]], *[[0, 0]] * (len(x.shape) - 1)]
    padded = tf.pad(x - value, amounts) + value if value else tf.pad(x, amounts)
    return tf.reshape(padded, [length, *x.shape[1:]])


def answer_endpoint(subject: Subject) -> graphs.Endpoint:
    """Text is uint8. A model's own inputs have a batch of one, and outputs have no batch axis."""
    reads_text = subject.sides.reader is not None
    text = {"text": tf.TensorSpec([None], tf.uint8)}
    specs = text if reads_text else graphs.tensor_specs(subject, batch=1)

    def run(seed: Tensor | None = None, **inputs: Tensor) -> dict[str, Tensor]:
        def of_sentence(text: Tensor, number: Tensor = 0) -> dict[str, Tensor]:
            return answer(subject, read_row(subject, text), seed, number)

        if subject.sides.rules:
            return typed_graph.one_text(inputs["text"], subject.sides.rules, of_sentence)
        if reads_text:
            return of_sentence(inputs["text"])
        return _written(subject, graphs.search(subject, list(inputs.values()), seed), False)

    return graphs.Endpoint(run, specs | graphs.seed_spec(subject))


def answer(
    subject: Subject, row: Row, seed: Tensor | None, number: Tensor = 0
) -> dict[str, Tensor]:
    """`number` is the row's in a batch, which its random numbers depend on."""
    if not subject.generates:
        outputs = _outputs(subject, row.ids)
        outputs = {name: x * tf.cast(row.wanted, x.dtype) for name, x in outputs.items()}
        return outputs | {"status": status_of(subject, row, tf.constant(WHOLE))}
    ids = tf.cast(row.ids[None], subject.framing.dtype)
    padded = subject.framing.length is not None
    found = graphs.search(subject, [ids], seed, row.wanted, padded, tf.reshape(number, [1]))
    outputs = _written(subject, found, row.joins if subject.framing.role is Role.PROMPT else False)
    return outputs | {"status": status_of(subject, row, outputs["status"])}


def status_of(subject: Subject, row: Row, status: Tensor) -> Tensor:
    """The search's `status`, with what is wrong with the source; for one row, or for a batch."""
    assert subject.sides.reader is not None
    if (unknown := subject.sides.reader.unknown_id) is not None:
        is_unread = tf.reduce_any(tf.equal(row.ids, unknown), axis=-1)
        status = tf.where(is_unread & tf.equal(status, WHOLE), UNREAD, status)
    return tf.where(row.too_long, TOO_LONG, status)


def _outputs(subject: Subject, ids: Tensor) -> dict[str, Tensor]:
    outputs = named_outputs(call_on_ids(subject.model, ids[None], subject.framing.dtype))
    return {
        name: tf.cast(x, tf.int32)[0] if x.dtype.is_bool else x[0] for name, x in outputs.items()
    }


def _written(subject: Subject, found: graphs.Found, joins: Tensor) -> dict[str, Tensor]:
    writer, ids = subject.sides.writer, found.ids[0]
    result = {"output": ids} if writer is None else {"text": detokenize(ids, writer, joins)}
    return result | {"score": found.score[0], "status": tf.where(found.cut[0], CUT, WHOLE)}


def longest_outputs(subject: Subject) -> dict[str, int]:
    """For each output of a plain model that has a row for each token, the most rows."""
    if subject.generates or subject.framing.length:
        return {}

    def outputs_for(length: int | None) -> dict[str, Tensor]:
        traced = tf.function(lambda ids: _outputs(subject, ids), autograph=False)
        return traced.get_concrete_function(tf.TensorSpec([length], tf.int32)).structured_outputs

    anyhow, longest = outputs_for(None), outputs_for(subject.options.max_source_length)
    for name, x in anyhow.items():
        if not (x.shape[1:].is_fully_defined() and longest[name].shape.is_fully_defined()):
            raise ValueError(
                f"Only an output's first axis after the batch may vary, and with the text's length "
                f"alone; `{name}` has the shape {(None, *x.shape)}."
            )
    return {name: longest[name].shape[0] for name, x in anyhow.items() if None in x.shape}


def length_name(name: str) -> str:
    return "length" if name in ("text", "output") else f"{name}_length"


def as_bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
