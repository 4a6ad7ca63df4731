"""Batches in which several pairs share each row, so that almost nothing is padding."""

import math
from typing import Any

import keras
import numpy as np

from keras_tfm.checks import check_count
from keras_tfm.ids import DEFAULT_IDS, SpecialIds
from keras_tfm.training.bins import plan_rows
from keras_tfm.training.sequences import IdLists, TokenSequences, checked_pairs

MAX_PAIR_LENGTH = 4096
_USUAL_ROW_LENGTH = 64

Batch = tuple[tuple[np.ndarray, ...], np.ndarray]


class PackedPairs(keras.utils.PyDataset):
    """Pairs of id lists, packed into batches of one static shape for `Transformer.fit`.

    Each epoch holds every pair exactly once, among new neighbours and in a new order. A batch
    is `(inputs, labels)`, where the inputs are the source ids, the decoder's input ids, and
    the segment ids and positions of each. Start and end tokens are added here.

    Args:
        sources, targets: Lists of ids without start or end. Any iterable will do.
        batch_tokens: The most tokens on either side of a batch, padding included. A batch has
            at least one row.
        row_length: The length of a row, or of its source and its target. None is about 64,
            or the longest pair if that is longer. A pair that does not fit is an error.
        rows: The rows in a batch, in place of `batch_tokens`.
        shuffle: Whether each epoch is shuffled anew.
        seed: Seeds the shuffling. None follows `keras.utils.set_random_seed`.
        special_ids: The model's padding, start and end ids.
        shard: `(worker, workers)`: serves only this worker's rows of each batch. The workers
            need one `seed`.

    Attributes:
        fill: The share of all batches' positions that hold real tokens.
        epoch: Which shuffle is being served. It rises by one after each epoch.

    >>> data = tfm.PackedPairs([[5, 6], [7]], [[8], [9, 4]], row_length=6, shuffle=False)
    >>> (source_ids, decoder_input_ids, *_), labels = data[0]
    >>> source_ids.tolist(), decoder_input_ids.tolist(), labels.tolist()
    ([[7, 3, 5, 6, 3, 0]], [[2, 9, 4, 2, 8, 0]], [[9, 4, 3, 8, 3, 0]])
    """

    has_one_shape = True

    def __init__(
        self,
        sources: IdLists | TokenSequences,
        targets: IdLists | TokenSequences,
        batch_tokens: int = 4096,
        *,
        row_length: int | tuple[int, int] | None = None,
        rows: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        special_ids: SpecialIds = DEFAULT_IDS,
        shard: tuple[int, int] = (0, 1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_count("batch_tokens", batch_tokens)
        if rows is not None:
            check_count("rows", rows)
        self.special_ids = special_ids
        self.sides = checked_pairs(sources, targets, special_ids)
        self.shuffle = shuffle
        self.seed = np.random.randint(2**31) if seed is None else seed
        self.epoch = 0
        self._starts = [
            np.cumsum(side.lengths, dtype="int64") - side.lengths for side in self.sides
        ]
        self._lengths = np.stack([side.lengths + 1 for side in self.sides], axis=1)
        self.row_lengths = _row_lengths(self._lengths, row_length, batch_tokens)

        slots, row_sizes = plan_rows(self._lengths, self.row_lengths)
        self.rows = rows or _rows_in_a_batch(batch_tokens // max(self.row_lengths), len(row_sizes))
        worker, workers = shard
        if (
            not 0 <= worker < workers
            or self.rows % workers
            or (workers > 1 and shuffle and seed is None)
        ):
            raise ValueError(
                f"`shard` needs a `seed`, and a number of workers that divides a batch's "
                f"{self.rows} rows; got {shard}."
            )
        self.shard = shard
        # Empty rows complete the last batch; shuffling spreads them over the epoch.
        self._row_sizes = np.pad(row_sizes, (0, -len(row_sizes) % self.rows))
        self._row_starts = np.cumsum(self._row_sizes) - self._row_sizes
        self._slots_by_size = np.argsort(_size_keys(slots), kind="stable").astype("int32")
        self._order: tuple[int, np.ndarray, np.ndarray] | None = None
        self.fill = float(self._lengths.sum() / (len(self._row_sizes) * sum(self.row_lengths)))

    def __len__(self) -> int:
        return len(self._row_sizes) // self.rows

    def __getitem__(self, index: int) -> Batch:
        return self.batch(self.epoch, range(len(self))[index])

    def on_epoch_end(self) -> None:
        self.epoch += 1

    def batch(self, epoch: int, index: int) -> Batch:
        """A batch of any epoch. The same seed always gives the same one."""
        pair_of_slot, row_order = self._shuffled(epoch if self.shuffle else 0)
        rows = row_order[index * self.rows : (index + 1) * self.rows]
        rows = rows.reshape(self.shard[1], -1)[self.shard[0]]
        row_of_pair, segment = _expand(self._row_sizes[rows])
        pairs = pair_of_slot[self._row_starts[rows][row_of_pair] + segment]
        source, source_segments, source_positions = self._lay_out(0, pairs, row_of_pair, segment)
        labels, target_segments, target_positions = self._lay_out(1, pairs, row_of_pair, segment)
        shifted = np.where(target_positions > 0, np.roll(labels, 1, axis=1), self.special_ids.start)
        shifted[target_segments == 0] = self.special_ids.pad
        layout = (source_segments, target_segments, source_positions, target_positions)
        return (source, shifted, *layout), labels

    def _shuffled(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of equal lengths swap slots, so every epoch packs as tightly as the first."""
        order = self._order
        if order is None or order[0] != epoch:
            random = np.random.default_rng([self.seed, epoch])
            permutation = random.permutation if self.shuffle else np.arange
            pairs = permutation(len(self._lengths))
            pair_of_slot = np.empty_like(pairs, "int32")
            by_size = np.argsort(_size_keys(self._lengths)[pairs], kind="stable")
            pair_of_slot[self._slots_by_size] = pairs[by_size]
            order = self._order = (epoch, pair_of_slot, permutation(len(self._row_sizes)))
        return order[1:]

    def _lay_out(
        self, side: int, pairs: np.ndarray, row_of_pair: np.ndarray, segment: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One side's ids with end tokens, segment ids from 1, and positions."""
        lengths = self._lengths[pairs, side]
        pair, position = _expand(lengths)
        tokens = np.full(len(pair), self.special_ids.end)
        inner = position < lengths[pair] - 1
        tokens[inner] = self.sides[side].ids[(self._starts[side][pairs][pair] + position)[inner]]

        used = np.bincount(row_of_pair, lengths, minlength=self.rows // self.shard[1])
        real = np.arange(self.row_lengths[side]) < used[:, None]
        ids, segments, positions = np.zeros((3, *real.shape), "int32")
        ids[:] = self.special_ids.pad
        ids[real], segments[real], positions[real] = tokens, segment[pair] + 1, position
        return ids, segments, positions


def _expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `[2, 1]`: the owner of each item, `[0, 0, 1]`, and its rank there, `[0, 1, 0]`."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _size_keys(lengths: np.ndarray) -> np.ndarray:
    return lengths[:, 0] * (MAX_PAIR_LENGTH + 1) + lengths[:, 1]


def _row_lengths(
    lengths: np.ndarray, row_length: int | tuple[int, int] | None, batch_tokens: int
) -> tuple[int, int]:
    """The source's and the target's. By default they follow the data, so both sides fill up."""
    limits = np.broadcast_to(MAX_PAIR_LENGTH if row_length is None else row_length, 2).tolist()
    for limit in limits:
        check_count("row_length", limit, MAX_PAIR_LENGTH)
    if len(too_long := np.flatnonzero((lengths > limits).any(axis=1))):
        raise ValueError(
            f"Pair {too_long[0]} has {lengths[too_long[0]].tolist()} tokens with its end tokens, "
            f"but a row holds {limits}; {len(too_long)} of {len(lengths)} pairs are too long. "
            "Split them or leave them out" + (", or raise `row_length`." if row_length else ".")
        )
    if row_length:
        return limits[0], limits[1]
    totals, longest = lengths.sum(axis=0), lengths.max(axis=0)
    wider = max(min(_USUAL_ROW_LENGTH, batch_tokens), longest.max())
    source, target = (
        min(max(2 * round(wider * total / totals.max() / 2), need), wider)
        for total, need in zip(totals, longest, strict=True)
    )
    return int(source), int(target)


def _rows_in_a_batch(room: int, needed: int) -> int:
    """No more than the data needs, and from 8 up a multiple of 8, for devices to share."""
    rows = min(room, needed if needed < 8 else 8 * math.ceil(needed / 8))
    return rows - rows % 8 if rows >= 8 else max(rows, 1)
