"""The search as a TensorFlow graph, and the `generate` signature that both formats have."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.decoding.driver import Driver, batch_size
from keras_tfm.decoding.options import as_seed
from keras_tfm.export.subject import Subject
from keras_tfm.kernels.choice import short_inputs
from keras_tfm.runtime.outcomes import CUT, WHOLE

_FIRST_ROOM = 16  # where the source's length says nothing of the output's


class Endpoint(NamedTuple):
    """`function(**inputs)` gives named outputs."""

    function: Callable[..., dict[str, Tensor]]
    inputs: dict[str, tf.TensorSpec]

    def traced(self) -> Any:
        def by_position(*tensors: Tensor) -> dict[str, Tensor]:
            return self.function(**dict(zip(self.inputs, tensors, strict=True)))

        specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in self.inputs.items()]
        return tf.function(by_position, input_signature=specs, autograph=False)


class Found(NamedTuple):
    """Each row's best hypothesis."""

    ids: Tensor
    score: Tensor
    cut: Tensor

    @property
    def outputs(self) -> dict[str, Tensor]:
        return {"ids": self.ids, "score": self.score, "status": tf.where(self.cut, CUT, WHOLE)}


def tracing(subject: Subject) -> contextlib.AbstractContextManager[None]:
    """A text is short enough to need no branch for long inputs; a sound may not be."""
    return short_inputs() if subject.reads_ids else contextlib.nullcontext()


def save(functions: dict[str, Any], path: Path | str) -> None:
    """Writes a SavedModel. Without Keras's archive, the converter would drop the weights."""
    archive = keras.export.ExportArchive()
    for name, function in functions.items():
        function.get_concrete_function()
        archive.add_endpoint(name, function)
    archive.write_out(str(path), verbose=False)


def tensor_specs(subject: Subject, batch: int | None) -> dict[str, tf.TensorSpec]:
    return {
        name: tf.TensorSpec([batch, *x.shape[1:]], x.dtype) for name, x in subject.inputs.items()
    }


def seed_spec(subject: Subject) -> dict[str, tf.TensorSpec]:
    return {"seed": tf.TensorSpec([], tf.int32)} if subject.options.search.samples else {}


def sample_seed(subject: Subject) -> dict[str, np.ndarray]:
    return dict.fromkeys(seed_spec(subject), as_seed(0))


def search(
    subject: Subject,
    inputs: list[Tensor],
    seed: Tensor | None,
    wanted: Tensor = True,
    padded: bool = True,
    numbers: Tensor | None = None,
) -> Found:
    """Searches on the model's flat inputs. A row that is not `wanted` gives only padding.

    `numbers` are the rows' own, for sampling; by default 0, 1, 2...
    """
    model, packed = subject.model, keras.tree.pack_sequence_as(subject.spec, inputs)
    numbers = tf.range(batch_size(inputs)) if numbers is None else numbers
    driver = Driver.of(model, subject.options.search, seed, numbers)
    source, prompt_ids = (packed, None) if model.has_source else (None, packed)
    start = driver.begin(source, prompt_ids, padded)
    wanted = ~start.frontier.done & wanted
    start = start._replace(frontier=start.frontier._replace(done=~wanted))

    length = tf.shape(inputs[0])[1] if subject.reads_ids and model.has_source else None
    room = _FIRST_ROOM if length is None else length + length // 8 + 4
    found = driver.result(_in_stages(driver, start, room))
    ids = tf.where(wanted[:, None], found.ids[:, 0], model.special_ids.pad)
    return Found(ids, tf.where(wanted, found.scores[:, 0], 0.0), found.cut)


def _in_stages(driver: Driver, start: Any, room: Tensor) -> Any:
    longest = driver.max_length

    def stage(_: Tensor, room: Tensor, *flat: Tensor) -> tuple[Tensor, ...]:
        progress = driver.stage(keras.tree.pack_sequence_as(start, flat), room)
        again = (room < longest) & ~tf.reduce_all(progress.frontier.done)
        return again, tf.minimum(room + room // 2, longest), *keras.tree.flatten(progress)

    first = tf.constant(True), tf.minimum(room, longest)
    # Traced only to learn which axes grow.
    grow = tf.function(lambda n: driver.model.with_room(start.state, n), autograph=False)
    grown = grow.get_concrete_function(tf.TensorSpec([], tf.int32)).structured_outputs
    shapes = tuple(x.shape for x in (*first, *keras.tree.flatten(start._replace(state=grown))))
    flat = tf.while_loop(
        lambda again, *_: again, stage, (*first, *keras.tree.flatten(start)), shapes
    )
    return keras.tree.pack_sequence_as(start, flat[2:])


def generate_endpoint(subject: Subject, batch: int | None) -> Endpoint:
    """A graph cannot raise, so a bad row of ids gives only padding, and a NaN score."""
    model = subject.model

    def generate(seed: Tensor | None = None, **inputs: Tensor) -> dict[str, Tensor]:
        if not subject.takes_padded_ids:
            return search(subject, list(inputs.values()), seed).outputs
        (ids,), (pad, _, end) = inputs.values(), model.special_ids
        known = (ids >= 0) & (ids < model.vocabulary_size)
        valid = tf.reduce_all(known, axis=1) & tf.reduce_any(tf.not_equal(ids, pad), axis=1)
        found = search(subject, [tf.where(valid[:, None], ids, end)], seed, valid)
        return found.outputs | {"score": tf.where(valid, found.score, float("nan"))}

    return Endpoint(generate, tensor_specs(subject, batch) | seed_spec(subject))


def one_row_endpoint(subject: Subject) -> Endpoint:
    """`generate` without its masks and checks, which take a fifth of a small model's time."""

    def generate(**inputs: Tensor) -> dict[str, Tensor]:
        return search(subject, list(inputs.values()), None, padded=False).outputs

    return Endpoint(generate, tensor_specs(subject, batch=1))


def try_generate(
    subject: Subject, generate: Callable[..., Any], together: bool
) -> list[dict[str, Any]]:
    """What a `generate` signature gives for each sample, alone or in one padded batch."""
    if not subject.generates:
        return []
    rows = subject.sample_rows()
    batches = list(map(subject.as_batch_of_one, rows))
    if together:
        pad = subject.model.special_ids.pad
        ids = keras.utils.pad_sequences([x for (x,) in rows], padding="post", value=pad)
        batches = [dict.fromkeys(subject.inputs, ids)]
    results = (generate(**batch, **sample_seed(subject)) for batch in batches)
    return [
        {"ids": ids, "score": score}
        for result in results
        for ids, score in zip(np.array(result["ids"]), np.array(result["score"]), strict=True)
    ]
