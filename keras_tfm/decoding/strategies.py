"""Ways to choose the next token: greedy, beam search and sampling."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.loops import write_at
from keras_tfm.checks import check_count, check_positive
from keras_tfm.decoding.bans import NO_BANS, Bans
from keras_tfm.decoding.nucleus import nucleus
from keras_tfm.decoding.options import SearchOptions, check_beam_size, check_penalty, check_share
from keras_tfm.decoding.search import IMPOSSIBLE, Frontier, Hypotheses, pick
from keras_tfm.ids import SpecialIds


def normalized(log_probs: Tensor, lengths: Tensor, length_penalty: float) -> Tensor:
    """A score: the log-probability divided by length to the power `length_penalty`."""
    return log_probs / ops.power(ops.cast(lengths, "float32"), float(length_penalty))


def _group_size(vocabulary_size: int) -> int:
    """About the square root; if possible a divisor, so that the logits need no padding."""
    root = math.isqrt(vocabulary_size)
    return min(
        range(root // 2 + 1, 2 * root + 1), key=lambda n: (vocabulary_size % n > 0, abs(n - root))
    )


def _largest(
    logits: Tensor, offsets: Tensor, banned: Iterable[int], bias: Tensor | None
) -> tuple[Tensor, ...]:
    """The best continuations of `[batch, width, vocabulary]` logits, as many as the width.

    Returns their log-probabilities added to their parent's `offsets`, their parents, their
    tokens, and for each hypothesis what must be added to a logit to give such a total.

    A top-k of the whole vocabulary would cost more than the model does. The best k tokens lie
    in the k groups of tokens with the largest maxima, and a maximum is cheap.
    """
    width, size = logits.shape[1:]
    peak = ops.max(logits, axis=-1, keepdims=True)
    log_total = peak + ops.log(ops.sum(ops.exp(logits - peak), axis=-1, keepdims=True))
    base = ops.expand_dims(offsets, -1) - log_total

    logits = logits if bias is None else logits + bias
    group = _group_size(size)
    groups = math.ceil(size / group)
    ban = np.zeros(groups * group, "float32")
    ban[[*banned, *range(size, len(ban))]] = IMPOSSIBLE
    if len(ban) > size:
        logits = ops.pad(logits, [[0, 0], [0, 0], [0, len(ban) - size]])
    allowed = ops.reshape(logits + ops.convert_to_tensor(ban), (-1, width * groups, group))
    maxima = ops.reshape(ops.max(allowed, axis=-1), (-1, width, groups)) + base
    best_groups = ops.cast(ops.top_k(ops.reshape(maxima, (-1, width * groups)), width)[1], "int32")

    alone = width == 1  # then there is one parent and one group, and nothing to look up
    finalists = pick(allowed, best_groups) + (base if alone else pick(base, best_groups // groups))
    totals, chosen = ops.top_k(ops.reshape(finalists, (-1, width * group)), width)
    chosen = ops.cast(chosen, "int32")
    if alone:
        parents, tokens = ops.zeros_like(chosen), best_groups * group + chosen
    else:
        flat = pick(best_groups, chosen // group) * group + chosen % group
        parents, tokens = flat // len(ban), flat % len(ban)
    tokens = ops.minimum(tokens, size - 1) if len(ban) > size else tokens
    return totals, parents, tokens, ops.squeeze(base, 2)


def _write(ids: Tensor, index: Tensor, tokens: Tensor) -> Tensor:
    return write_at(ids, index, ops.expand_dims(tokens, -1), axis=2)


def _is_possible(log_probs: Tensor) -> Tensor:
    return log_probs > IMPOSSIBLE / 2


@dataclass(frozen=True, kw_only=True)
class Greedy:
    """Takes the likeliest token at each step. `length_penalty` changes only the score.

    >>> model = tfm.LanguageModel(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> state = model.decoder_step.start(batch_size=2, width=1)
    >>> found = tfm.search(model.decoder_step, state, tfm.Greedy(), batch_size=2, max_length=8)
    >>> tuple(found.ids.shape)
    (2, 1, 8)
    """

    length_penalty: float = SearchOptions.length_penalty
    bans: Bans = NO_BANS

    def __post_init__(self) -> None:
        check_penalty("length_penalty", self.length_penalty)

    @property
    def width(self) -> int:
        return 1

    def start(self, frontier: Frontier) -> Tensor:
        return ops.zeros_like(frontier.tokens)  # the lengths

    def choose(
        self, logits: Tensor, bias: Tensor | None, index: Tensor, special: SpecialIds
    ) -> tuple[Tensor, Tensor]:
        """The next tokens and their log-probabilities, both `[batch, 1]`."""
        zeros = ops.zeros_like(logits[:, :, 0])
        log_probs, _, tokens, _ = _largest(logits, zeros, {special.pad} - {special.end}, bias)
        return tokens, log_probs

    def advance(
        self, frontier: Frontier, notes: Tensor, logits: Tensor, index: Tensor, special: SpecialIds
    ) -> tuple[Frontier, Tensor]:
        bias = self.bans.bias(frontier.ids, index, logits.shape[-1], special.end)
        tokens, log_probs = self.choose(logits, bias, index, special)
        done = ops.expand_dims(frontier.done, 1)
        tokens = ops.where(done, special.pad, tokens)
        frontier = frontier._replace(
            ids=_write(frontier.ids, index, tokens),
            log_probs=frontier.log_probs + ops.where(done, 0, log_probs),
            tokens=tokens,
            done=ops.logical_or(frontier.done, ops.equal(tokens[:, 0], special.end)),
        )
        return frontier, ops.where(done, notes, index + 1)

    def result(self, frontier: Frontier, notes: Tensor) -> Hypotheses:
        scores = normalized(frontier.log_probs, notes, self.length_penalty)
        return Hypotheses(frontier.ids, scores, ops.logical_not(frontier.done), frontier.done)


@dataclass(frozen=True, kw_only=True)
class Sample(Greedy):
    """Draws each token from the model's distribution. Scores are the model's own.

    Args:
        draws: Uniform numbers in [0, 1), `[batch, max_length]`: one for each token. Taking
            them from outside gives the same text on every backend.
        temperature: Divides the logits; above 0.
        top_k: Keeps only so many of the likeliest tokens.
        top_p: Then keeps the fewest likeliest tokens whose probabilities add up to this.

    >>> def five_or_six(tokens, parents, index, state):
    ...     return keras.ops.convert_to_tensor([[[-99.0] * 5 + [0.0, 0.0]]]), state
    >>> sample = tfm.Sample(draws=np.array([[0.1, 0.9, 0.4]]))
    >>> found = tfm.search(five_or_six, (), sample, batch_size=1, max_length=3)
    >>> keras.ops.convert_to_numpy(found.ids).tolist()
    [[[5, 6, 5]]]
    """

    draws: Tensor
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("temperature", self.temperature)
        if self.top_k is not None:
            check_count("top_k", self.top_k)
        if self.top_p is not None:
            check_share("top_p", self.top_p)

    def start(self, frontier: Frontier) -> tuple[Tensor, Tensor]:
        """The draws are among the notes, so that one traced loop serves every seed."""
        return super().start(frontier), ops.cast(self.draws, "float32")

    def advance(
        self, frontier: Frontier, notes: Tensor, logits: Tensor, index: Tensor, special: SpecialIds
    ) -> tuple[Frontier, Tensor]:
        lengths, draws = notes
        drawing = replace(self, draws=draws)
        frontier, lengths = Greedy.advance(drawing, frontier, lengths, logits, index, special)
        return frontier, (lengths, draws)

    def result(self, frontier: Frontier, notes: Tensor) -> Hypotheses:
        return super().result(frontier, notes[0])

    def choose(
        self, logits: Tensor, bias: Tensor | None, index: Tensor, special: SpecialIds
    ) -> tuple[Tensor, Tensor]:
        log_probs = ops.log_softmax(logits[:, 0])
        size = logits.shape[-1]
        tokens = ops.zeros_like(log_probs, "int32") + ops.arange(size, dtype="int32")
        banned = -1 if special.pad == special.end else special.pad
        values = ops.where(ops.equal(tokens, banned), IMPOSSIBLE, log_probs)
        values = values if bias is None else values + bias[:, 0]
        if self.top_k:
            values, tokens = ops.top_k(values, min(self.top_k, size))
        peak = ops.max(values, axis=-1, keepdims=True)
        shares = ops.softmax((values - peak) / max(self.temperature, 1e-6))
        if self.top_p:
            shares = nucleus(shares, self.top_p)

        # Inverts the distribution function. Rounding must not select a token with no share.
        reach = ops.cumsum(shares, axis=-1)
        draw = ops.expand_dims(ops.take(self.draws, index, axis=1), 1)
        passed = ops.logical_and(reach - shares <= draw * reach[:, -1:], shares > 0)
        ranks = ops.arange(values.shape[-1], dtype="int32")
        chosen = ops.max(ops.where(passed, ranks, 0), axis=-1, keepdims=True)
        return ops.cast(pick(tokens, chosen), "int32"), pick(values, chosen)


@dataclass(frozen=True, kw_only=True)
class Forced(Greedy):
    """Takes given tokens, `[batch, max_length]`, so that a search scores them."""

    ids: Tensor

    def choose(
        self, logits: Tensor, bias: Tensor | None, index: Tensor, special: SpecialIds
    ) -> tuple[Tensor, Tensor]:
        tokens = ops.expand_dims(ops.take(self.ids, index, axis=1), 1)
        log_probs = pick(ops.log_softmax(logits[:, 0]), tokens)
        return tokens, ops.where(ops.equal(tokens, special.pad), 0, log_probs)


class _Finished(NamedTuple):
    ids: Tensor  # [batch, size, max_length]
    scores: Tensor  # [batch, size], best first


@dataclass(frozen=True)
class Beam:
    """Beam search, with a pool of live hypotheses and a pool of finished ones.

    A hypothesis finishes when its end token would have earned a place in the beam. A row stops
    once `size` have finished and no live one scores above the best of them.

    >>> model = tfm.LanguageModel(50, hidden_dim=16, num_layers=1, num_heads=2)
    >>> beam, step = tfm.Beam(4, length_penalty=0.6), model.decoder_step
    >>> found = tfm.search(step, step.start(1, beam.width), beam, batch_size=1, max_length=8)
    >>> tuple(found.scores.shape)
    (1, 4)
    """

    size: int
    length_penalty: float = SearchOptions.length_penalty
    bans: Bans = NO_BANS

    def __post_init__(self) -> None:
        check_beam_size("beam_size", self.size)
        check_penalty("length_penalty", self.length_penalty)

    @property
    def width(self) -> int:
        return self.size

    def start(self, frontier: Frontier) -> _Finished:
        return _Finished(frontier.ids, ops.zeros_like(frontier.log_probs) + IMPOSSIBLE)

    def advance(
        self,
        frontier: Frontier,
        notes: _Finished,
        logits: Tensor,
        index: Tensor,
        special: SpecialIds,
    ) -> tuple[Frontier, _Finished]:
        bias = self.bans.bias(frontier.ids, index, logits.shape[-1], special.end)
        log_probs, parents, tokens, base = _largest(
            logits, frontier.log_probs, {special.pad, special.end}, bias
        )
        is_last = ops.equal(index + 1, ops.shape(frontier.ids)[-1])
        ended = base + logits[:, :, special.end]
        ended = ended if bias is None else ended + bias[:, :, special.end]
        admitted = ops.logical_and(ended >= log_probs[:, -1:], _is_possible(ended))
        # At the limit, a row that has any whole hypothesis fills its pool with whole ones.
        has_any = ops.logical_or(_is_possible(notes.scores[:, 0]), ops.any(admitted, axis=1))
        closing = ops.expand_dims(ops.logical_and(is_last, has_any), 1)
        admitted = ops.logical_or(admitted, ops.logical_and(closing, _is_possible(ended)))
        admitted = ops.logical_and(admitted, ops.expand_dims(ops.logical_not(frontier.done), 1))
        scores = ops.where(admitted, normalized(ended, index + 1, self.length_penalty), IMPOSSIBLE)
        whole = _write(frontier.ids, index, ops.zeros_like(tokens) + special.end)
        finished = self._keep_best(notes, _Finished(whole, scores))

        best_live = normalized(log_probs[:, 0], index + 1, self.length_penalty)
        is_full = _is_possible(finished.scores[:, -1])
        settled = ops.logical_and(is_full, finished.scores[:, 0] >= best_live)
        settled = ops.logical_or(settled, ops.logical_not(_is_possible(log_probs[:, 0])))
        done = ops.logical_or(frontier.done, ops.logical_and(settled, ops.logical_not(is_last)))
        ids = _write(pick(frontier.ids, parents), index, tokens)
        return Frontier(ids, ops.maximum(log_probs, IMPOSSIBLE), tokens, parents, done), finished

    def _keep_best(self, old: _Finished, new: _Finished) -> _Finished:
        scores, kept = ops.top_k(ops.concatenate([old.scores, new.scores], axis=1), self.size)
        ids = ops.concatenate([old.ids, new.ids], axis=1)
        return _Finished(pick(ids, ops.cast(kept, "int32")), scores)

    def result(self, frontier: Frontier, notes: _Finished) -> Hypotheses:
        live = normalized(frontier.log_probs, ops.shape(frontier.ids)[-1], self.length_penalty)
        live = ops.where(_is_possible(frontier.log_probs), live, IMPOSSIBLE)
        has_any = _is_possible(notes.scores[:, :1])
        scores = ops.where(has_any, notes.scores, live)
        return Hypotheses(
            ids=ops.where(ops.expand_dims(has_any, -1), notes.ids, frontier.ids),
            scores=ops.where(_is_possible(scores), scores, -math.inf),
            cut=ops.logical_and(ops.logical_not(frontier.done), live[:, 0] > notes.scores[:, 0]),
            stopped=frontier.done,
        )


def strategy_for(options: SearchOptions, draws: Tensor | None = None) -> Greedy | Beam:
    """A beam of one would find what `Greedy` does, with more work."""
    bans = Bans(min_length=options.min_length, no_repeat_ngram_size=options.no_repeat_ngram_size)
    if options.samples:
        return Sample(
            bans=bans,
            draws=draws,
            temperature=options.temperature or Sample.temperature,
            top_k=options.top_k,
            top_p=options.top_p,
            length_penalty=options.length_penalty,
        )
    if options.beam_size > 1:
        return Beam(options.beam_size, options.length_penalty, bans)
    return Greedy(length_penalty=options.length_penalty, bans=bans)
