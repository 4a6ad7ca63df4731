"""A signature's twin with buffers of a fixed size, for runtimes that cannot resize a tensor.

What is traced here is a shell with a gap, in which `splice` then puts the signature itself.
"""

import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.export.answers import length_name, longest_outputs, padded_to
from keras_tfm.export.graphs import Endpoint
from keras_tfm.export.splice import ARGUMENT, RESULT
from keras_tfm.export.subject import Subject
from keras_tfm.export.text_graph import MOST_BYTES_A_TOKEN, most_bytes
from keras_tfm.runtime.outcomes import TOO_LONG

# With rules a text has many sentences: 10,000 characters of any script, and their translation.
_WHOLE_TEXT_IN, _WHOLE_TEXT_OUT = 2**15, 2**16
_BLOCK = MOST_BYTES_A_TOKEN


def _text_room(subject: Subject) -> int:
    room = MOST_BYTES_A_TOKEN * subject.options.max_source_length
    return max(room, _WHOLE_TEXT_IN) if subject.sides.rules else room


def shell_around(inner: Endpoint, outputs: dict[str, Tensor], subject: Subject) -> Endpoint:
    """Covers the inputs and the outputs that vary in size. The others need nothing."""
    limit, writer = subject.options.max_source_length, subject.sides.writer
    rooms = longest_outputs(subject)
    if writer is not None:
        rooms["text"] = most_bytes(writer.proto, subject.options.search.max_length)
    if subject.sides.rules:
        rooms["text"] = max(rooms["text"], _WHOLE_TEXT_OUT)
    varying = {name: x for name, x in inner.inputs.items() if None in x.shape}

    specs = {}
    for name, spec in varying.items():
        if subject.sides.reader is not None:
            specs[name] = tf.TensorSpec([_text_room(subject)], tf.uint8)
        else:
            specs[name] = tf.TensorSpec([size or limit for size in spec.shape], spec.dtype)
            specs[f"{name}_length"] = tf.TensorSpec([list(spec.shape).count(None)], tf.int32)
    for name in rooms:
        specs[RESULT + name] = tf.TensorSpec([None, *outputs[name].shape[1:]], outputs[name].dtype)
    length_names = [f"{name}_length" for name in varying if subject.sides.reader is None]
    may_overflow = bool(length_names or subject.sides.rules)
    if may_overflow:
        specs[RESULT + "status"] = tf.TensorSpec([], tf.int32)

    def shell(**tensors: Tensor) -> dict[str, Tensor]:
        results = {
            ARGUMENT + name: _used_part(tensors[name], spec, tensors.get(f"{name}_length"))
            for name, spec in varying.items()
        }
        outputs = {name: tensors[RESULT + name] for name in rooms}
        if may_overflow:  # Lengths may claim more than a buffer holds, and a text may grow.
            claims = [tensors[name] for name in length_names] or [tf.shape(outputs["text"])]
            fits = tf.reduce_max(tf.concat(claims, 0)) <= (limit if length_names else rooms["text"])
            outputs = {name: x[: tf.where(fits, rooms[name], 0)] for name, x in outputs.items()}
        for name, room in rooms.items():
            results[name], results[length_name(name)] = _in_a_buffer(outputs[name], room)
        if may_overflow:
            results["status"] = tf.where(fits, tensors[RESULT + "status"], TOO_LONG)
        return results

    return Endpoint(shell, specs)


def _used_part(buffer: Tensor, spec: tf.TensorSpec, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        blocks = tf.reduce_max(tf.cast(tf.reshape(buffer, [-1, _BLOCK]), tf.int32), axis=1)
        buffer = buffer[: _BLOCK * tf.maximum(_before_last_zeros(blocks), 1)]
        return buffer[: _before_last_zeros(tf.cast(buffer, tf.int32))]
    ends = iter(tf.unstack(tf.maximum(lengths, 1)))
    return buffer[tuple(slice(next(ends) if size is None else None) for size in spec.shape)]


def _before_last_zeros(x: Tensor) -> Tensor:
    """How many values there are. By sums, since a range of positions would be stored."""
    return tf.reduce_sum(tf.minimum(tf.cumsum(x, reverse=True), 1))


def _in_a_buffer(x: Tensor, room: int) -> tuple[Tensor, Tensor]:
    """`x` padded with zeros, and its length. CompiledModel would take a `size` for a constant."""
    values = x if x.dtype.is_floating else tf.cast(x, tf.int32)
    firsts = tf.cast(values[(slice(None), *[0] * (len(x.shape) - 1))], tf.float32)
    ones = padded_to(tf.minimum(firsts * firsts + 1, 1), room)
    return tf.cast(padded_to(values, room), x.dtype), tf.cast(tf.reduce_sum(ones), tf.int32)


def in_buffers(inputs: dict[str, np.ndarray], subject: Subject) -> dict[str, np.ndarray] | None:
    """One signature's inputs as its twin takes them, or None if they do not fit."""
    limit = subject.options.max_source_length
    buffers = {}
    for name, x in inputs.items():
        if subject.sides.reader is None:
            axes = [n for n, size in enumerate(subject.inputs[name].shape) if n and size is None]
            rooms = [limit if n in axes else size for n, size in enumerate(x.shape)]
            if axes:
                buffers[f"{name}_length"] = np.take(x.shape, axes).astype("int32")
        else:
            rooms = [_text_room(subject)]
        if any(np.greater(x.shape, rooms)):
            return None
        buffers[name] = np.pad(x, [(0, more) for more in np.subtract(rooms, x.shape)])
    return buffers
