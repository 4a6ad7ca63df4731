"""Training pairs in the form that the rules will give a model, with practice in copying."""

import dataclasses
import functools
import itertools
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from keras_tfm.text.corpus import Pair
from keras_tfm.text.typed.anchors import Aligner, Anchor, end_of_words
from keras_tfm.text.typed.characters import (
    STOPS,
    Kind,
    character_class,
    text_of,
    unicode,
)
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.strings import Sentences

# The shares of the pairs that get stand-ins, pass through capitals, and lose their last stop.
_COPYING, _SHOUTED, _UNFINISHED = 0.25, 0.04, 0.03
_COUNTING = 0.7  # in place of the first, for a pair with a numeral such as 三
_SPAN_COUNTS = {1: 10, 2: 4, 3: 2, 4: 2, 6: 1}  # with their weights
_FEW_PAIRS = 5000  # Below this, a changed pair comes beside its original.


class Masked(NamedTuple):
    """A text as the model would get it, were it one sentence."""

    text: str
    spans: Sequence[str] = ()
    before: str = ""  # what is left off it
    after: str = ""

    def labels(self, pieces: list[str], signs: str) -> list[str]:
        """Subwords, with each span in the place of its stand-in."""
        turns = {}
        for number, sign in enumerate(signs):
            turns[sign] = turns[f"<0x{ord(sign):02X}>"] = iter(self.spans[number :: len(signs)])
        return [next(turns[piece], piece) if piece in turns else piece for piece in pieces]


@functools.lru_cache(maxsize=4)
def _unsplit(profile: Profile) -> Profile:
    return dataclasses.replace(profile, applied=tuple(set(profile.applied) - {"sentences"}))


def masked(texts: Sequence[str], profile: Profile) -> list[Masked]:
    results = list(map(Masked, texts))
    for numbers, sentences, layout in Sentences(texts, _unsplit(profile)).parts:
        whole = text_of(layout.codes)
        spans = [whole[a:b] for a, b in zip(layout.span_starts, layout.span_ends, strict=True)]
        for n, sentence in enumerate(sentences):
            start, end = layout.starts[n], layout.ends[n]
            results[numbers[layout.owners[n]]] = Masked(
                sentence,
                spans[layout.first_spans[n] : layout.first_spans[n + 1]],
                whole[whole.rindex("\0", 0, start) + 1 : start],
                whole[end : whole.index("\0", end)],
            )
    return results


def masked_pairs(pairs: Sequence[Pair], profile: Profile) -> list[Pair]:
    """With a stand-in on both sides for each span of a source that its target has too."""
    sources = masked([source for source, _ in pairs], profile)
    return [
        _masked_pair(x, target, profile.stand_ins)
        for x, (_, target) in zip(sources, pairs, strict=True)
    ]


def _masked_pair(source: Masked, target: str, signs: str) -> Pair:
    target = target.removeprefix(source.before).removesuffix(source.after) or target
    if not source.spans:
        return source.text, target
    written, in_cycle = [], itertools.cycle(signs)
    for span in source.spans:
        whole = rf"(?<![0-9A-Za-z])(?<!\d[.,:]){re.escape(span)}(?![0-9A-Za-z]|[.,:]\d)"
        found = re.search(whole, target)
        written.append(next(in_cycle) if found else span)
        target = target[: found.start()] + written[-1] + target[found.end() :] if found else target
    in_turn = iter(written)
    return _any_of(signs).sub(lambda _: next(in_turn), source.text), target


def _any_of(signs: str) -> re.Pattern[str]:
    return re.compile(f"[{re.escape(signs)}]")


class Lessons:
    """`sample` is some of the pairs, or all of them if they are few."""

    def __init__(self, profile: Profile, sample: Sequence[Pair]) -> None:
        self.varies = profile.applies("numbers", "spans")  # so much that each seed is worth having
        self._profile, self._keeps_originals = profile, len(sample) < _FEW_PAIRS
        self._aligner = Aligner(sample) if self.varies else None
        self._stand_in = _any_of(profile.stand_ins)
        self._last_stop = re.compile(rf"(?<=\w) ?[{character_class(*STOPS)}]$")

    def of(self, pairs: Iterable[Pair], seed: int) -> Iterator[Pair]:
        if not self._profile.applied:
            yield from pairs
            return
        chance, iterator = random.Random(seed), iter(pairs)
        while chunk := list(itertools.islice(iterator, 4096)):
            # Capitals lose more than case: "weiß" comes back as "weiss", and Greek without accents.
            share = _SHOUTED * (self._profile.applies("case") and not self._keeps_originals)
            chunk = [(s.upper() if chance.random() < share else s, t) for s, t in chunk]
            for pair in masked_pairs(chunk, self._profile):
                varied = self._varied(pair, chance)
                if self._keeps_originals and varied != pair:
                    yield pair
                yield varied

    def exercises(self, pairs: Iterable[Pair]) -> list[str]:
        """The sources with spans put in, to see whether a model finds a place for them."""
        if not self._aligner:
            return []
        chance, span = random.Random(0), "42" if self._profile.applies("numbers") else "a@b.org"
        sources = (
            _with_stand_ins(x, self._aligner.anchors(*x), self._profile.stand_ins, chance)[0]
            for x in pairs
        )
        return [self._stand_in.sub(span, source) for source in sources]

    def _varied(self, pair: Pair, chance: random.Random) -> Pair:
        if self._aligner and not self._stand_in.search(pair[0]):
            has_numeral = self._profile.applies("numbers") and any(map(_is_numeral, pair[0]))
            if chance.random() < (_COUNTING if has_numeral else _COPYING):
                anchors = self._aligner.anchors(*pair)
                pair = _with_stand_ins(pair, anchors, self._profile.stand_ins, chance)
        if self._profile.applies("sentences") and chance.random() < _UNFINISHED:
            (source, ours), (target, theirs) = (self._last_stop.subn("", text) for text in pair)
            pair = (source, target) if ours and theirs else pair
        return pair


def _with_stand_ins(pair: Pair, anchors: list[Anchor], signs: str, chance: random.Random) -> Pair:
    """Puts them in place of words and their translations, or before those, or at the end."""
    ends = [(end_of_words(text),) * 2 for text in pair]
    words = list(_joined(anchors))
    sure = [x for x in words if x.dice >= 0.4]
    edits = [x[:2] for x in words if _is_whole_numeral(pair[0], *x.source)]
    count = chance.choices(list(_SPAN_COUNTS), list(_SPAN_COUNTS.values()))[0]
    edits = list({target: (source, target) for source, target in edits}.values())
    for _ in range(0 if edits else count):
        draw = chance.random()
        if draw < 0.4 and sure:
            edit = chance.choice(sure)[:2]
        elif draw < 0.85 and anchors:
            (start, _), (partner, _), _ = chance.choice(anchors)
            # Some come late, so that a model that has passed their place still writes them.
            edit = (start, start), (partner, partner) if draw < 0.75 else ends[1]
        else:
            edit = ends[0], ends[1]
        if all(
            a[1] + 1 < b[0] or b[1] + 1 < a[0] for x in edits for a, b in zip(x, edit, strict=True)
        ):
            edits.append(edit)
    signed = list(zip(sorted(edits), itertools.cycle(signs)))
    source, target = (
        _edited(text, [(edit[side], sign) for edit, sign in signed], is_loose)
        for side, (text, is_loose) in enumerate(
            zip(pair, (chance.random() < 0.3, False), strict=True)
        )
    )
    return source, target


def _is_numeral(letter: str) -> bool:
    """A letter that is a number. The one for 1 is mostly an article."""
    return letter > "\u3000" and letter.isalpha() and unicodedata.numeric(letter, 0) > 1


def _is_whole_numeral(text: str, start: int, end: int) -> bool:
    around = text[max(start - 1, 0) : start] + text[end : end + 1]
    return all(map(_is_numeral, text[start:end])) and not any(map(str.isnumeric, around))


def _joined(anchors: list[Anchor]) -> Iterator[Anchor]:
    """Neighbours with one partner are one word, as are the letters of 汤姆, Tom."""
    for target, group in itertools.groupby(anchors, lambda x: x.dice > 0.25 and x.target):
        if target:
            members = list(group)
            source = members[0].source[0], members[-1].source[1]
            yield Anchor(source, target, max(x.dice for x in members))


def _edited(text: str, edits: list[tuple[tuple[int, int], str]], is_loose: bool) -> str:
    """A stand-in has a space between it and a word, but in an unspaced script only if loose."""

    def space(neighbour: str) -> str:
        is_unspaced = bool(neighbour) and unicode().kinds[ord(neighbour)] == Kind.UNSPACED
        is_word = bool(neighbour) and end_of_words(f"a{neighbour} ") == 2
        return " " * (is_word and (is_loose or not is_unspaced))

    for (start, end), sign in sorted(edits, reverse=True):
        left, right = text[:start], text[end:]
        text = left + space(left[-1:]) + sign + space(right[:1]) + right
    return text
