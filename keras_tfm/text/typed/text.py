"""Texts as one vector of code points, between edges, and without what cannot be seen."""

import functools

import numpy as np

from keras_tfm.text.typed.arrays import (
    Array,
    Runs,
    arange,
    as_int,
    equal,
    maximum,
    minimum,
    select,
    size,
    take,
    where,
)
from keras_tfm.text.typed.characters import BLANKS, Kind, codes_of
from keras_tfm.text.typed.profile import Profile

_KEYCAP = 0x20E3
_JOINING_SCRIPTS = 0x600, 0xDFF  # from Arabic to Sinhala


class Text:
    """The methods give a value for each position."""

    def __init__(self, codes: Array, kinds: Array, is_mark: Array = None) -> None:
        self.codes, self.kinds, self.is_mark = codes, kinds, is_mark
        self._neighbours: dict[int, Array] = {}

    @functools.cached_property
    def positions(self) -> Array:
        return arange(size(self.codes))

    @functools.cached_property
    def ascii(self) -> Array:
        """Any other character is 127."""
        return minimum(self.codes, 127)

    def is_(self, *kinds: Kind) -> Array:
        return take(_membership(kinds), self.kinds)

    def is_in(self, ascii_characters: str) -> Array:
        return take(_membership(tuple(codes_of(ascii_characters))), self.ascii)

    def at(self, values: Array, positions: Array) -> Array:
        """Past either end, the value at that end."""
        return take(values, self._within(positions))

    def after(self, values: Array, by: int = 1) -> Array:
        """The value at the next position."""
        if by not in self._neighbours:
            self._neighbours[by] = self._within(self.positions + by)
        return take(values, self._neighbours[by])

    def before(self, values: Array, by: int = 1) -> Array:
        return self.after(values, -by)

    def runs_of(self, mask: Array) -> Runs:
        """The stretches in which `mask` is true, and those between them."""
        return Runs(~equal(as_int(mask), self.before(as_int(mask))))

    def latest(self, mask: Array) -> Array:
        """The last position up to this one at which `mask` is true, or else 0."""
        runs = Runs(mask)
        return runs.spread(runs.starts)

    def earliest(self, mask: Array) -> Array:
        """The first position after this one at which `mask` is true, or else the last."""
        runs = Runs(mask)
        return runs.spread(self._within(runs.ends))

    def _within(self, positions: Array) -> Array:
        return minimum(maximum(positions, 0), size(self.codes) - 1)


@functools.cache
def _membership(members: tuple[int, ...]) -> np.ndarray:
    return np.isin(np.arange(128), members)


def visible(codes: Array, profile: Profile) -> Text:
    """Drops invisible characters, and the spaces around each text. A mark takes its base's kind."""
    codes = profile.spelled_out(codes)
    raw = Text(codes, profile.kinds(codes))
    is_mark = raw.kinds >= Kind.MARK
    base_at = raw.latest(~is_mark)
    base = Text(take(codes, base_at), take(raw.kinds, base_at))

    first, last = _JOINING_SCRIPTS
    joins_letters = (base.codes >= first) & (base.codes <= last)
    joins_emoji = base.is_(Kind.EMOJI) & raw.after(raw.is_(Kind.EMOJI, Kind.SYMBOL))
    # "™" and "‼" are emoji only by the selector that follows them.
    may_be_emoji = base.is_(Kind.EMOJI, Kind.SYMBOL, Kind.STOP) & (base.codes > 127)
    is_styled = raw.is_(Kind.EMOJI_PART) & (may_be_emoji | equal(raw.after(codes), _KEYCAP))
    kept = (raw.kinds <= Kind.MARK) | is_styled
    kept |= raw.is_(Kind.JOINER) & (joins_letters | joins_emoji)

    is_emoji = raw.is_(Kind.EMOJI) | is_styled | equal(codes, _KEYCAP)
    is_emoji = take(is_emoji | raw.after(is_emoji & is_mark), base_at) & ~base.is_(*BLANKS)
    kinds = where(is_mark & base.is_(*BLANKS), Kind.SYMBOL, base.kinds)
    whole = Text(codes, where(is_emoji, Kind.EMOJI, kinds))

    texts, is_solid = Runs(raw.is_(Kind.EDGE)), kept & ~whole.is_(Kind.EDGE, Kind.SPACE)
    is_inner = (texts.so_far(is_solid) > 0) & (texts.to_come(is_solid) > 0)
    kept = kept & is_inner & texts.has(kept & ~whole.is_(*BLANKS)) | raw.is_(Kind.EDGE)
    return Text(*(select(x, kept) for x in (codes, whole.kinds, is_mark)))
