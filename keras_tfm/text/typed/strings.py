"""The rules on Python's strings, many at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_tfm.text.typed.characters import EDGE, LAST_RESERVED, RESERVED, codes_of, text_of
from keras_tfm.text.typed.layout import Layout, put_together, take_apart, without_strays
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.shortcut import LONGEST_PLAIN, doubts

_CHUNK = 50_000  # characters


def framed(texts: Iterable[str]) -> np.ndarray:
    """With edges. One that a text had becomes another control character, which is dropped."""
    return codes_of(EDGE.join(["", *(x.replace(EDGE, chr(LAST_RESERVED)) for x in texts), ""]))


def unframed(codes: np.ndarray) -> list[str]:
    return text_of(codes).split(EDGE)[1:-1]


def chunks(texts: Sequence[str]) -> Iterator[slice]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text) + 1
        if size >= _CHUNK or end == len(texts):
            yield slice(start, end)
            start, size = end, 0


class Part(NamedTuple):
    """Some texts that were taken apart together."""

    numbers: list[int]
    sentences: list[str]
    layout: Layout


class Sentences:
    """The sentences of some texts. A plain text is its own."""

    def __init__(self, texts: Sequence[str], profile: Profile) -> None:
        self._profile, self._count = profile, len(texts)
        is_plain = [x for chunk in chunks(texts) for x in _are_plain(texts[chunk], profile)]
        self.plain = [number for number, x in enumerate(is_plain) if x]
        others = [number for number, x in enumerate(is_plain) if not x]
        self.parts = []
        for chunk in chunks([texts[number] for number in others]):
            codes, layout = take_apart(framed(texts[n] for n in others[chunk]), profile)
            self.parts.append(Part(others[chunk], unframed(codes), layout))

        found = [(number, texts[number]) for number in self.plain]
        for numbers, sentences, layout in self.parts:
            found += zip([numbers[x] for x in layout.owners[:-1]], sentences, strict=True)
        self._order = sorted(range(len(found)), key=lambda place: found[place][0])
        self.owners = [found[place][0] for place in self._order]  # the number of each one's text
        self.sources = [found[place][1] for place in self._order]

    def joined(self, translations: Sequence[str]) -> list[tuple[str, bool]]:
        """Each text, from a translation of each of `sources`, and whether a span was moved."""
        waiting = (x for _, x in sorted(zip(self._order, translations, strict=True)))
        results = [("", False)] * self._count
        for number in self.plain:
            results[number] = _without_strays(next(waiting)), False
        for numbers, sentences, layout in self.parts:
            own = framed(itertools.islice(waiting, len(sentences)))
            codes, is_moved = put_together(own, layout, self._profile)
            moved = set(layout.owners[is_moved].tolist())
            for owner, (number, text) in enumerate(zip(numbers, unframed(codes), strict=True)):
                results[number] = text, owner in moved
        return results


def _are_plain(texts: Sequence[str], profile: Profile) -> list[bool]:
    codes = framed(texts)
    edges = np.flatnonzero(codes == 0)
    totals = np.add.reduceat(doubts(codes, profile), edges[:-1], dtype="int64")
    return ((totals <= 0) & (edges[1:] - edges[:-1] < LONGEST_PLAIN)).tolist()


def _without_strays(translation: str) -> str:
    if not RESERVED.search(translation):
        return translation
    return unframed(without_strays(framed([translation])))[0]
