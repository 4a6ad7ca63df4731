"""Bin packing in two dimensions: which pair lengths share a row.

It works on the histogram of lengths, so its cost hardly grows with the number of pairs.
"""

import numpy as np


def plan_rows(lengths: np.ndarray, widths: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Lays out pairs of the given `[pairs, 2]` lengths in rows of a source and a target width.

    Returns the lengths of all slots, row after row, and how many slots each row has.
    """
    sizes, counts = np.unique(
        lengths[:, 0].astype("int64") << 32 | lengths[:, 1], return_counts=True
    )
    stock = _Stock(np.stack([sizes >> 32, sizes & 0xFFFFFFFF], axis=1), counts, widths)
    slots, row_sizes = [], []
    while stock.restock():
        row = stock.fill_row()
        copies = 1 + stock.take_copies(row)
        slots.append(np.tile(np.array(row, "int32"), (copies, 1)))
        row_sizes.append(np.full(copies, len(row)))
    return np.concatenate(slots), np.concatenate(row_sizes)


class _Stock:
    """How many pairs of each source and target length are still to be placed."""

    def __init__(self, sizes: np.ndarray, counts: np.ndarray, widths: tuple[int, int]) -> None:
        self._widths = widths
        self._sources, self._targets = sizes.T
        self._left = np.zeros((widths[0] + 1, widths[1] + 1), "int32")
        self._left[self._sources, self._targets] = counts

    def restock(self) -> bool:
        """Forgets the sizes that have run out, and says whether any remain."""
        remaining = self._left[self._sources, self._targets] > 0
        self._sources, self._targets = self._sources[remaining], self._targets[remaining]
        return bool(remaining.any())

    def fill_row(self) -> list[tuple[int, int]]:
        row: list[tuple[int, int]] = []
        source_room, target_room = self._widths
        while size := self._best_for(source_room, target_room, is_first=not row):
            row.append(size)
            self._left[size] -= 1
            source_room, target_room = source_room - size[0], target_room - size[1]
        return row

    def _best_for(
        self, source_room: int, target_room: int, is_first: bool
    ) -> tuple[int, int] | None:
        fits = (self._sources <= source_room) & (self._targets <= target_room)
        sources, targets = self._sources[fits], self._targets[fits]
        left = self._left[sources, targets]
        if not left.any():
            return None
        source_gap, target_gap = source_room - sources, target_room - targets
        if is_first:  # The awkward pairs go first, while there is a choice of partners.
            merit = np.maximum(sources / self._widths[0], targets / self._widths[1])
        elif (exact := (source_gap + target_gap == 0) * left).any():
            merit = exact
        elif (partnered := np.minimum(left, self._left[source_gap, target_gap])).any():
            merit = partnered  # Two plentiful sizes complete the row.
        else:
            merit = -np.maximum(source_gap / self._widths[0], target_gap / self._widths[1])
        best = np.where(left > 0, merit, -np.inf).argmax()
        return int(sources[best]), int(targets[best])

    def take_copies(self, row: list[tuple[int, int]]) -> int:
        """Takes more rows like this one, and leaves some of each size for other partners."""
        uses = {size: row.count(size) for size in set(row)}
        copies = min(int(self._left[size]) // count for size, count in uses.items())
        copies = (copies + 1) // 2
        for size, count in uses.items():
            self._left[size] -= copies * count
        return copies
