"""A rough word alignment, from which words tend to occur in the same pairs."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_tfm.text.typed.characters import SPACED_LETTERS, Kind, character_class

_MOST_WORDS = 48  # of a text, that are counted
_LEAST_DICE = 0.1


@functools.cache
def _word() -> re.Pattern[str]:
    """In a script without spaces, each letter is one."""
    spaced, marks = character_class(*SPACED_LETTERS, Kind.DIGIT), character_class(Kind.MARK)
    inner = f"{spaced}{marks}"
    return re.compile(
        f"[{spaced}][{inner}]*(?:['’-][{inner}]+)*|[{character_class(Kind.UNSPACED)}][{marks}]*"
    )


class Anchor(NamedTuple):
    """A word of a source, as its start and end, and the word of the target that goes with it."""

    source: tuple[int, int]
    target: tuple[int, int]
    dice: float  # how surely, from 0 to 1


class Aligner:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        numbers: tuple[dict[str, int], ...] = {}, {}
        rows = [
            [
                [known.setdefault(word, len(known)) for word in _distinct_words(text)]
                for known, text in zip(numbers, pair, strict=True)
            ]
            for pair in pairs
        ]
        width = len(numbers[1]) or 1
        met = [np.add.outer(np.array(s, int) * width, np.array(t, int)).ravel() for s, t in rows]
        cells, together = np.unique(np.concatenate(met), return_counts=True)
        ours, theirs = np.divmod(cells, width)
        counts = [
            np.bincount([word for row in rows for word in row[side]] or [0]) for side in (0, 1)
        ]
        # The added 2 keeps rare words from looking certain.
        dice = 2 * together / (counts[0][ours] + counts[1][theirs] + 2)
        kept = (dice >= _LEAST_DICE) & (together > 1)
        sources, targets = map(list, numbers)
        self._partners: dict[str, dict[str, float]] = {}
        for source, target, value in zip(
            ours[kept], theirs[kept], dice[kept].tolist(), strict=True
        ):
            self._partners.setdefault(sources[source], {})[targets[target]] = value

    def anchors(self, source: str, target: str) -> list[Anchor]:
        """One for each word. A word without a partner gets that of the next, or else the end."""
        theirs = [(match[0].lower(), match.span()) for match in _word().finditer(target)]
        end = theirs[-1][1][1] if theirs else len(target)
        anchors, onward = [], (end, end)
        for match in reversed(list(_word().finditer(source))):
            partners, place = self._partners.get(match[0].lower(), {}), match.start() / len(source)
            found = [
                (partners[word] - 0.5 * abs(span[0] / len(target) - place), span, partners[word])
                for word, span in theirs
                if word in partners
            ]
            _, onward, dice = max(found, default=(0, onward, 0.0))
            anchors.append(Anchor(match.span(), onward, dice))
        return anchors[::-1]


def end_of_words(text: str) -> int:
    return max((match.end() for match in _word().finditer(text)), default=len(text))


def _distinct_words(text: str) -> Iterable[str]:
    return dict.fromkeys(_word().findall(text.lower())[:_MOST_WORDS])
