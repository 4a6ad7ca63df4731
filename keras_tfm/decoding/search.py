"""The decoding loop. It knows no model, and its shapes stay the same, for XLA and LiteRT."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import keras
from keras import ops

from keras_tfm.backend import Tensor, take_in_rows
from keras_tfm.backend.loops import Loop, while_loop
from keras_tfm.ids import DEFAULT_IDS, SpecialIds
from keras_tfm.layers.cache import with_room

IMPOSSIBLE = -1e30

StepFunction = Callable[[Tensor, Tensor, Tensor, Any], tuple[Tensor, Any]]


class Hypotheses(NamedTuple):
    """What a search found, best first.

    >>> model = tfm.Transformer(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> found = model.hypotheses([[5, 6, 3]], beam_size=4, max_length=8)
    >>> found.ids.shape, found.scores.shape, found.cut.shape
    ((1, 4, 8), (1, 4), (1,))
    """

    ids: Tensor  # [batch, width, max_length]: tokens, the end token, then padding
    scores: Tensor  # [batch, width]
    cut: Tensor  # [batch]: the best hypothesis was still going at max_length
    stopped: Tensor  # [batch]: a larger max_length would change nothing


class Frontier(NamedTuple):
    """The hypotheses that are being extended."""

    ids: Tensor  # [batch, width, max_length]
    log_probs: Tensor  # [batch, width]
    tokens: Tensor  # [batch, width]: the newest token of each
    parents: Tensor  # [batch, width]: which hypothesis of the last step each extends
    done: Tensor  # [batch]


class Strategy(Protocol):
    """Chooses tokens from logits. `notes` is whatever else it must carry between steps."""

    @property
    def width(self) -> int: ...

    def start(self, frontier: Frontier) -> Any: ...

    def advance(
        self, frontier: Frontier, notes: Any, logits: Tensor, index: Tensor, special: SpecialIds
    ) -> tuple[Frontier, Any]: ...

    def result(self, frontier: Frontier, notes: Any) -> Hypotheses: ...


class Progress(NamedTuple):
    """A search that has taken so many steps."""

    steps: Tensor
    frontier: Frontier
    notes: Any
    state: Any


def search(
    step: StepFunction,
    state: Any,
    strategy: Strategy,
    *,
    batch_size: Tensor,
    max_length: Tensor,
    special_ids: SpecialIds = DEFAULT_IDS,
) -> Hypotheses:
    """Decodes with any step function, until every row has ended or is `max_length` long.

    Args:
        step: `step(tokens, parents, index, state) -> (logits, state)`. `tokens` is
            `[batch, width]`, where the width is the beam size or 1, and starts as the start
            token. Hypothesis `j` extends hypothesis `parents[:, j]` of the call before, so
            reorder any state that hypotheses have with `tfm.pick(x, parents)`. The logits are
            `[batch, width, vocabulary]`.
        state: Nested tensors whose shapes stay the same.
        strategy: `tfm.Greedy()`, `tfm.Beam(...)` or `tfm.Sample(...)`.

    The padding id is never generated.

    >>> def count_down(tokens, parents, index, state):
    ...     return keras.ops.one_hot(keras.ops.zeros_like(tokens) + 5 - index, 8), state
    >>> found = tfm.search(count_down, (), tfm.Greedy(), batch_size=1, max_length=4)
    >>> keras.ops.convert_to_numpy(found.ids).tolist()
    [[[5, 4, 3, 0]]]
    """
    start = begin(with_room(state, max_length), strategy, batch_size, max_length, special_ids)
    end = proceed(step, start, strategy, max_length, special_ids)
    return strategy.result(end.frontier, end.notes)


def begin(
    state: Any, strategy: Strategy, batch_size: Tensor, max_length: Tensor, special_ids: SpecialIds
) -> Progress:
    """A search that has taken no step."""
    shape = (batch_size, strategy.width)
    zeros = ops.zeros(shape, "int32")
    # Hypotheses start out alike, so only the first may be extended.
    is_first = ops.equal(zeros + ops.arange(strategy.width, dtype="int32"), 0)
    frontier = Frontier(
        ids=ops.zeros((*shape, max_length), "int32") + special_ids.pad,
        log_probs=ops.cast(ops.where(is_first, 0.0, IMPOSSIBLE), "float32"),
        tokens=zeros + special_ids.start,
        parents=zeros,
        done=ops.not_equal(zeros[:, 0], 0),
    )
    return Progress(ops.convert_to_tensor(0, "int32"), frontier, strategy.start(frontier), state)


def proceed(
    step: StepFunction,
    progress: Progress,
    strategy: Strategy,
    until: Tensor,
    special_ids: SpecialIds,
    loop: Loop = while_loop,
) -> Progress:
    """Goes on until every row has ended, or `until` steps have been taken in all."""

    def unfinished(index: Tensor, frontier: Frontier, notes: Any, state: Any) -> Tensor:
        return ops.logical_and(index < until, ops.logical_not(ops.all(frontier.done)))

    def advance(index: Tensor, frontier: Frontier, notes: Any, state: Any) -> tuple[Any, ...]:
        result = step(frontier.tokens, frontier.parents, index, state)
        if not isinstance(result, tuple | list) or len(result) != 2 or len(result[0].shape) != 3:
            shapes = keras.tree.map_structure(lambda x: getattr(x, "shape", x), result)
            raise ValueError(
                "A step must return (logits, state), with logits of [batch, width, vocabulary]; "
                f"got {shapes!s:.200}."
            )
        logits, state = ops.cast(result[0], "float32"), result[1]
        return index + 1, *strategy.advance(frontier, notes, logits, index, special_ids), state

    return Progress(*loop(unfinished, advance, tuple(progress)))


def pick(x: Tensor, choices: Tensor) -> Tensor:
    """`x[b, choices[b, j]]` for `x` of shape `[batch, n, ...]` and `choices` of `[batch, m]`.

    >>> keras.ops.convert_to_numpy(tfm.pick(np.array([[7, 8]]), np.array([[1, 1]]))).tolist()
    [[8, 8]]
    """
    return take_in_rows(ops.convert_to_tensor(x), ops.convert_to_tensor(choices))


def with_prompt(step: StepFunction, prompt: Tensor, pad_id: int = DEFAULT_IDS.pad) -> StepFunction:
    """A step function whose outputs begin with `prompt`, `[batch, length]` padded on the right.

    The prompt's tokens count towards `max_length`, have probability one, and take a step each.
    `generate` reads its prompt in one pass.

    >>> def uniform(tokens, parents, index, state):
    ...     return keras.ops.zeros((1, 1, 8)), state
    >>> step = tfm.with_prompt(uniform, np.array([[6, 7]]))
    >>> found = tfm.search(step, (), tfm.Greedy(), batch_size=1, max_length=2)
    >>> keras.ops.convert_to_numpy(found.ids).tolist()
    [[[6, 7]]]
    """
    padded = ops.pad(ops.cast(prompt, "int32"), [[0, 0], [0, 1]], constant_values=pad_id)

    def prompted(tokens: Tensor, parents: Tensor, index: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits, state = step(tokens, parents, index, state)
        column = ops.minimum(index, ops.shape(padded)[1] - 1)
        forced = ops.reshape(ops.take(padded, column, axis=1), (-1, 1, 1))
        is_forced = ops.equal(ops.arange(logits.shape[-1], dtype="int32"), forced)
        allowed = ops.logical_or(is_forced, ops.equal(forced, pad_id))
        return ops.where(allowed, ops.cast(logits, "float32"), IMPOSSIBLE), state

    return prompted
