"""Learns from pairs which rules apply, and what they must know of the languages."""

import collections
import dataclasses
import re
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from keras_tfm.text.scripts import UNSPACED_SCRIPTS, script_of
from keras_tfm.text.typed.case import first_words
from keras_tfm.text.typed.characters import (
    EDGE,
    LETTERS,
    RESERVED,
    SPACED_LETTERS,
    STOPS,
    Kind,
    character_class,
    text_of,
    unicode,
)
from keras_tfm.text.typed.lexicon import Form, Use, entries_of
from keras_tfm.text.typed.profile import RULES, Profile
from keras_tfm.text.typed.sentences import sentences_of
from keras_tfm.text.typed.spans import copied, links
from keras_tfm.text.typed.strings import Sentences, chunks, framed
from keras_tfm.text.typed.text import visible
from keras_tfm.text.typed.words import Words

Texts = Sequence[str]
AnyProfile = TypeVar("AnyProfile", bound=Profile)

_MOST_WORDS = 40_000
_MINOR_WORDS = 50  # the commonest
# Those that come before a name or within a sentence. The pairs add more, and overrule these.
_ABBREVIATIONS = [
    "mr",
    "mrs",
    "ms",
    "dr",
    "prof",
    "st",
    "mt",
    "ft",
    "rev",
    "gen",
    "sen",
    "rep",
    "gov",
    "col",
    "capt",
    "lt",
    "sgt",
    "hon",
    "vs",
    "cf",
    "approx",
    "dept",
    "fig",
    "vol",
    "hr",
    "fr",
    "nr",
    "bzw",
    "ca",
    "vgl",
    "ggf",
    "evtl",
    "inkl",
    "zzgl",
    "sog",
    "str",
    "abb",
    "bspw",
    "mme",
    "mlle",
    "mm",
    "sr",
    "sra",
    "srta",
    "dra",
    "ud",
    "uds",
    "sig",
    "dott",
    "ing",
    "mevr",
    "dhr",
    "np",
    "tzw",
    "ul",
    "inż",
    "mgr",
    "ул",
    "им",
    "проф",
    "тов",
    "акад",
    "др",
    "стр",
    "см",
    "डॉ",
]


def learn(sources: Texts, targets: Texts) -> Profile:
    """Everything that any rule needs, with those applied that suit the pairs."""
    letters = [letter_counts(side) for side in (sources, targets)]
    capitals = sum(count for letter, count in letters[0].items() if letter.isupper())
    profile = Profile(
        scripts=_translated_scripts(sources, targets, letters[0]),
        common=_common_signs(sources),
        month_signs=_month_signs(sources, targets),
        has_capitals=capitals > 0.002 * letters[0].total(),
        spaced_output=share_of(letters[1], Kind.UNSPACED) < 0.5,
        dotless_i=tuple(side["ı"] > 0.1 * side["i"] for side in letters),
    )
    profile = _with_lexicon(profile, sources)

    if sum(bool(RESERVED.search(text)) for text in (*sources, *targets)) > 0.01 * len(sources):
        return dataclasses.replace(profile, applied=())  # The pairs have a use for them.
    is_translation = _is_translation(sources, targets, profile)
    suits = {
        "sentences": is_translation,
        "numbers": is_translation and _are_kept(_numbers(sources, profile), targets),
        "spans": is_translation and _are_kept(list(_links_and_emoji(sources, profile)), targets),
        "case": is_translation and share_of(letters[0], Kind.LOWER, Kind.UPPER) > 0.5,
        "characters": True,
    }
    return dataclasses.replace(profile, applied=tuple(rule for rule in RULES if suits[rule]))


def _kind(character: str) -> int:
    return unicode().kinds[ord(character)]


def letter_counts(texts: Texts) -> collections.Counter[str]:
    counts = collections.Counter("".join(texts))
    return collections.Counter({x: count for x, count in counts.items() if _kind(x) in LETTERS})


def share_of(letters: collections.Counter[str], *kinds: Kind) -> float:
    return sum(n for letter, n in letters.items() if _kind(letter) in kinds) / (
        letters.total() or 1
    )


def _translated_scripts(
    sources: Texts, targets: Texts, letters: collections.Counter[str]
) -> tuple[str, ...]:
    """Not those that are all but absent, nor rare ones that the targets copy."""
    by_script = collections.defaultdict(list)
    for letter in letters:
        by_script[script_of(letter)].append(letter)
    translated = []
    for name, members in by_script.items():
        share = sum(letters[letter] for letter in members) / letters.total()
        if 0.0001 < share < 0.1:
            run = re.compile(f"[{''.join(members)}]+")
            pairs = zip(sources, targets, strict=True)
            kept = [x in target for source, target in pairs for x in run.findall(source)]
            share *= statistics.fmean(kept) < 0.5
        if share > 0.0001:
            translated.append(name)
    return tuple(sorted(translated))


def _common_signs(sources: Texts) -> str:
    """Those in one source of a thousand."""
    sign = re.compile(f"[^{character_class(*LETTERS, Kind.DIGIT, Kind.SPACE, Kind.MARK)}\0-\10]")
    counts = collections.Counter(x for text in sources for x in dict.fromkeys(sign.findall(text)))
    return "".join(x for x, count in counts.most_common() if count > len(sources) / 1000)


def _month_signs(sources: Texts, targets: Texts) -> str:
    """Those whose numbers the targets do not keep, since they name their months."""
    kept = collections.defaultdict(list)
    for source, target in zip(sources, targets, strict=True):
        for number, sign in re.findall(r"(\d+)([月월])", source):
            kept[sign].append(number in re.findall(r"\d+", target))
    return "".join(sign for sign, found in kept.items() if statistics.fmean(found) < 0.5)


def _word_records(texts: Texts, profile: Profile) -> np.ndarray:
    """For each word: its key, form and length; whether it is first; whether a dot follows it."""
    records = []
    for chunk in chunks(texts):
        text = visible(framed(texts[chunk]), profile)
        is_copied = copied(text, profile)
        words = Words(text, is_copied, profile)
        is_first = first_words(text, words, sentences_of(text, words, is_copied, profile))
        end = text.earliest(~words.inside)
        is_dotted = (text.is_(Kind.DOT) & text.after(text.is_(Kind.SPACE)))[end]
        records.append(
            np.stack([words.key, words.form, words.length, is_first, is_dotted])[:, words.opens]
        )
    return np.concatenate(records, axis=1)


def _with_lexicon(profile: Profile, sources: Texts) -> Profile:
    every, forms, letters, is_first, is_dotted = _word_records(sources, profile)
    listed = _word_records(_ABBREVIATIONS, profile)[0]
    keys, numbers = np.unique(np.concatenate([every, listed]), return_inverse=True)

    def count(weights: np.ndarray) -> np.ndarray:
        return np.bincount(numbers[: len(every)], weights, len(keys))

    seen, dotted = count(np.ones(len(every))), count(is_dotted)
    lengths = count(letters) / np.maximum(seen, 1)
    inner = np.stack([count((forms == form) & (is_first == 0)) for form in Form])
    usual = inner.argmax(axis=0)
    rare_form = np.bincount(usual[seen == 1], minlength=len(Form))[1:].argmax() + 1

    uses = _uses(seen, usual, lengths, count(is_first) > len(sources) / 1000)
    is_listed = np.isin(keys, listed) & (seen - dotted <= np.maximum(2 * dotted, 2))
    is_short = is_listed | (dotted >= 3) & (dotted >= 0.8 * seen)
    uses = np.where(is_short, Use.ABBREVIATION, uses)

    is_needed = is_short | (seen > 1) | (usual != rare_form) & (usual != Form.UNKNOWN)
    kept = np.flatnonzero(is_needed)
    kept = kept[np.lexsort((-seen[kept], ~is_short[kept]))[:_MOST_WORDS]]
    words = entries_of(keys[kept], usual[kept], uses[kept])
    return dataclasses.replace(profile, words=words, rare_form=int(rare_form))


def with_words(profile: AnyProfile, shares: dict[str, float]) -> AnyProfile:
    """With a lexicon from how common some spellings are, where there are no sentences."""
    spaced = re.compile(f"[{character_class(*SPACED_LETTERS)}]+")
    spellings = sorted(filter(spaced.fullmatch, shares), key=shares.__getitem__)
    bare = dataclasses.replace(profile, applied=())
    keys, forms, lengths, *_ = _word_records([*spellings[::-1], *_ABBREVIATIONS], bare)
    distinct, commonest = np.unique(keys, return_index=True)
    is_listed = np.isin(distinct, keys[len(spellings) :])
    forms = np.where(commonest < len(spellings), forms[commonest], Form.UNKNOWN)
    uses = _uses(-commonest, forms, lengths[commonest], (commonest < 200) & (forms == Form.LOWER))
    words = entries_of(distinct, forms, np.where(is_listed, Use.ABBREVIATION, uses))
    return dataclasses.replace(profile, words=words)


def _uses(
    frequencies: np.ndarray, forms: np.ndarray, lengths: np.ndarray, opens: np.ndarray
) -> np.ndarray:
    is_minor = np.argsort(np.argsort(-frequencies, kind="stable")) < _MINOR_WORDS
    is_minor &= (forms == Form.LOWER) & (lengths <= 4)
    return np.where(is_minor, Use.MINOR, np.where(opens, Use.OPENER, Use.ORDINARY))


def _is_translation(sources: Texts, targets: Texts, profile: Profile) -> bool:
    """Whether the sources are sentences, and the targets say all that they do, in their order."""
    spaced, unspaced = character_class(*SPACED_LETTERS, Kind.MARK), character_class(Kind.UNSPACED)
    word = re.compile(f"[{spaced}]+|[{unspaced}]{{1,2}}")
    stop = re.compile(rf"[{character_class(*LETTERS, Kind.MARK)}] ?[{character_class(*STOPS)}]$")
    is_prose = [len(word.findall(text)) > 2 or bool(stop.search(text)) for text in sources[:5000]]
    if statistics.fmean(is_prose) < 0.5:
        return False

    # Compressed, a text has much the same size in any language, and its summary far less.
    said, repeated = (len(zlib.compress(EDGE.join(x[:5000]).encode())) for x in (sources, targets))
    if not 0.5 < repeated / said < 2:
        return False

    scripts = {script_of(letter) for letter in letter_counts(targets[:5000])}
    either = dataclasses.replace(profile, scripts=(*profile.scripts, *scripts, *UNSPACED_SCRIPTS))
    ours, theirs = (
        collections.Counter(Sentences(side[:5000], either).owners) for side in (sources, targets)
    )
    agree = [count == theirs[number] for number, count in ours.items() if count > 1]
    return len(agree) < 0.1 * len(ours) or sum(agree) > 0.5 * len(agree)


def _numbers(sources: Texts, profile: Profile) -> list[list[str]]:
    return [re.findall(rf"\d++(?![\0{profile.month_signs}])", source) for source in sources]


def _links_and_emoji(sources: Texts, profile: Profile) -> Iterator[list[str]]:
    for chunk in chunks(sources):
        text = visible(framed(sources[chunk]), profile)
        is_kept = links(text) | text.is_(Kind.EMOJI, Kind.EDGE)
        yield from map(str.split, text_of(np.where(is_kept, text.codes, 32)).split(EDGE)[1:-1])


def _are_kept(spans: list[list[str]], targets: Texts) -> bool:
    """True unless the pairs show otherwise. Translators do spell out many small numbers."""
    kept = [x in target for own, target in zip(spans, targets, strict=True) for x in own]
    return len(kept) < min(20, len(targets) / 20) or sum(kept) >= 0.25 * len(kept)
