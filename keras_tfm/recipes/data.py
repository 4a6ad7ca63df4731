"""The text of a run: surveyed, split and encoded, without holding it all as Python objects."""

import hashlib
import itertools
import zlib
from collections.abc import Iterable, Iterator

from keras_tfm.text.corpus import Pair
from keras_tfm.text.limits import Encode
from keras_tfm.text.lines import text_list
from keras_tfm.training.sequences import TokenSequences

MAX_TOKENS = 256  # on either side of a pair, counting the end token
_HELD_OUT_PAIRS = 500
_HELD_OUT_SHARE = 0.05
_CHUNK = 8192

Sides = tuple[TokenSequences, TokenSequences]


def _chunks(pairs: Iterable[Pair]) -> Iterator[tuple[list[str], list[str]]]:
    iterator = iter(pairs)
    while chunk := list(itertools.islice(iterator, _CHUNK)):
        yield [source for source, _ in chunk], [target for _, target in chunk]


class TrainingText:
    """Training pairs and validation pairs. Without the latter, holds some out, by source."""

    def __init__(self, pairs: Iterable[Pair], validation: Iterable[Pair] | None) -> None:
        self._pairs = list(pairs) if isinstance(pairs, Iterator) else pairs
        digest = hashlib.sha256()
        characters: set[str] = set()
        count = self.bytes = 0
        for sources, targets in _chunks(self._pairs):
            text = "\0".join(text_list("pairs", sources + targets))
            if count < 25 * _CHUNK:
                characters.update(text)
            digest.update(encoded := text.encode())
            count, self.bytes = count + len(sources), self.bytes + len(encoded)
        if not count:
            raise ValueError("The corpus is empty.")
        self.characters = len(characters)

        self._held_out_below = 0.0
        if validation is None:
            self._held_out_below = 2**32 * min(_HELD_OUT_PAIRS / count, _HELD_OUT_SHARE)
            validation = [pair for pair in self._pairs if self._is_held_out(pair)]
            if count < 100 or len(validation) > count / 4:  # too few, or too few distinct sources
                self._held_out_below, validation = 0.0, []
        self.validation = list(validation)
        self.count = count - (len(self.validation) if self._held_out_below else 0)
        digest.update(repr(self.validation).encode())
        self.digest = digest.hexdigest()

    def _is_held_out(self, pair: Pair) -> bool:
        return zlib.crc32(pair[0].encode()) < self._held_out_below

    def __iter__(self) -> Iterator[Pair]:
        """The pairs to train on."""
        return itertools.filterfalse(self._is_held_out, self._pairs)


def after(prefix_ids: list[int], encode: Encode) -> Encode:
    return (lambda texts: [prefix_ids + ids for ids in encode(texts)]) if prefix_ids else encode


def encode_pairs(
    pairs: Iterable[Pair],
    encoders: tuple[Encode, Encode],
    limits: tuple[int, int],
    into: Sides | None = None,
) -> tuple[Sides, int]:
    """The ids of the pairs that fit `limits` with their end tokens, and how many do not."""
    sides, too_long = into or (TokenSequences(), TokenSequences()), 0
    for sources, targets in _chunks(pairs):
        encoded = zip(encoders[0](sources), encoders[1](targets), strict=True)
        kept = [(s, t) for s, t in encoded if len(s) < limits[0] and len(t) < limits[1]]
        too_long += len(sources) - len(kept)
        for index, side in enumerate(sides):
            side.extend(pair[index] for pair in kept)
    return sides, too_long
