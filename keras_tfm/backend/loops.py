"""Loops over steps and blocks, and what they write, as each backend runs them best."""

import threading
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Shape, Tensor

Loop = Callable[[Callable[..., Tensor], Callable[..., Any], Any], Any]

_STEPS_BEFORE_TRACING = 40  # They take about as long as tracing does.
_tracing = threading.Lock()  # torch's tracer patches the whole process.


def write_at(x: Tensor, start: Tensor, new: Tensor, axis: int) -> Tensor:
    """`x` with `new` in its place along `axis`, from `start` on."""
    if backend.runtime() == "portable":
        offsets = ops.arange(ops.shape(x)[axis], dtype="int32") - start
        nearest = ops.clip(offsets, 0, new.shape[axis] - 1)
        spread = new if new.shape[axis] == 1 else ops.take(new, nearest, axis=axis)
        inside = ops.reshape(ops.equal(offsets, nearest), (-1, *[1] * (len(x.shape) - axis - 1)))
        return ops.where(inside, spread, x)
    if backend.NAME == "torch":  # Keras would scatter, or else need `start` as a plain integer.
        places = ops.arange(new.shape[axis], dtype="int64") + start
        return x.index_copy(axis, places, ops.cast(new, x.dtype))
    if _has_lone_batch(x):
        return ops.expand_dims(write_at(ops.squeeze(x, 0), start, ops.squeeze(new, 0), axis - 1), 0)
    return ops.slice_update(x, [start if i == axis else 0 for i in range(len(x.shape))], new)


def _has_lone_batch(x: Tensor) -> bool:
    """Whether XLA will drop the first axis of `x` from its products.

    A cache must then be written and carried without that axis. Otherwise each of its two shapes
    gets an update of its own, and neither is in place.
    """
    shape: Shape = getattr(x, "shape", ())
    return backend.COMPILES and backend.runtime() == "live" and len(shape) == 4 and shape[0] == 1


def while_loop(cond: Callable[..., Tensor], body: Callable[..., Any], start: Any) -> Any:
    """`ops.while_loop`, which leaves `write_at` in place for a batch of one too."""
    is_lone = list(map(_has_lone_batch, keras.tree.flatten(start)))
    if not any(is_lone):
        return ops.while_loop(cond, body, start)

    def changed(change: Callable[[Tensor, int], Tensor], values: Any) -> Any:
        pairs = zip(keras.tree.flatten(values), is_lone, strict=True)
        return keras.tree.pack_sequence_as(start, [change(x, 0) if y else x for x, y in pairs])

    end = ops.while_loop(
        lambda *values: cond(*changed(ops.expand_dims, values)),
        lambda *values: changed(ops.squeeze, body(*changed(ops.expand_dims, values))),
        changed(ops.squeeze, start),
    )
    return changed(ops.expand_dims, end)


def map_blocks(function: Callable[..., Any], blocks: tuple[Tensor, ...]) -> Any:
    """The stacked results of `function` on each block, in the memory that one block takes."""
    if blocks[0].shape[0] == 1:
        return keras.tree.map_structure(lambda x: x[None], function(*(x[0] for x in blocks)))
    if backend.NAME != "torch":
        return ops.map(lambda block: function(*block), blocks)
    # A list of small results would lie between the freed blocks, which glibc could then not reuse.
    stacks = None
    for number, block in enumerate(zip(*blocks, strict=True)):
        results = function(*block)
        if stacks is None:
            stacks = keras.tree.map_structure(
                lambda x: x.new_empty(len(blocks[0]), *x.shape), results
            )
        for stack, result in zip(*map(keras.tree.flatten, (stacks, results)), strict=True):
            stack[number] = result
    return stacks


class ReplayedLoop:
    """A `while_loop` for torch, where Keras's Python takes far longer than a step's arithmetic.

    Once it has taken many steps it traces one, and from then on repeats only torch's operations.
    So all calls must be of one loop with the same shapes, that reads only its state and weights.
    """

    def __init__(self) -> None:
        self._steps = 0
        self._trace: Callable[..., Any] | None = None

    def __call__(self, cond: Callable[..., Tensor], body: Callable[..., Any], start: Any) -> Any:
        def step(*leaves: Tensor) -> tuple[Tensor, ...]:
            state = body(*keras.tree.pack_sequence_as(start, leaves))
            return cond(*state), *keras.tree.flatten(state)

        goes_on, leaves = cond(*start), keras.tree.flatten(start)
        while goes_on:
            self._steps += 1
            if self._steps == _STEPS_BEFORE_TRACING:
                self._trace = _traced(step, leaves)
            goes_on, *leaves = (self._trace or step)(*leaves)
        return keras.tree.pack_sequence_as(start, leaves)


def _traced(function: Callable[..., Any], tensors: list[Tensor]) -> Callable[..., Any]:
    from torch.fx.experimental.proxy_tensor import make_fx

    with _tracing:  # Of copies, since a tensor that comes twice would be taken for one input.
        return make_fx(function)(*(x.clone() for x in tensors)).forward
