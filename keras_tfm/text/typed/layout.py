"""Takes texts apart into sentences for the model, and puts their translations together.

Texts, sentences and translations are all vectors of code points, with an edge before each and one
after the last.
"""

import functools
import operator
from typing import NamedTuple

from keras_tfm.text.typed.arrays import (
    Array,
    Runs,
    as_int,
    concat,
    cumsum,
    equal,
    full_like,
    interleave,
    maximum,
    minimum,
    nonzero,
    pieces,
    select,
    size,
    sums_before,
    take,
    tally,
    where,
)
from keras_tfm.text.typed.case import recased
from keras_tfm.text.typed.characters import (
    ALPHANUMERIC,
    BLANKS,
    LAST_RESERVED,
    PUNCTUATION,
    STOPS,
    Kind,
    codes_of,
)
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.sentences import bodies, sentences_of
from keras_tfm.text.typed.spans import copied
from keras_tfm.text.typed.text import Text, visible
from keras_tfm.text.typed.words import Words

_SPACE = ord(" ")


class Layout(NamedTuple):
    """Where the sentences and spans were. An empty one of each is added at the end."""

    codes: Array  # the texts, without their invisible characters
    starts: Array
    ends: Array
    owners: Array  # the number of the text that each sentence is in
    is_shouted: Array
    first_spans: Array  # how many spans come before each sentence
    span_starts: Array
    span_ends: Array


def take_apart(codes: Array, profile: Profile) -> tuple[Array, Layout]:
    """The sentences, each with stand-ins for its spans, and how to put them together."""
    text = visible(codes, profile)
    is_copied = copied(text, profile)
    words = Words(text, is_copied, profile)
    sentences = sentences_of(text, words, is_copied, profile)
    is_body = bodies(text, sentences, is_copied, profile)
    plain, is_shouted = text.codes, text.codes < 0
    if profile.applies("case"):
        plain, is_shouted = recased(text, words, sentences, profile)

    def bounds(mask: Array) -> tuple[Array, Array]:
        owner = sentences.numbers * as_int(mask)
        return mask & ~equal(owner, text.before(owner)), mask & ~equal(owner, text.after(owner))

    is_span, is_last = is_copied & is_body, text.positions >= size(text.codes) - 1
    (opens, closes), (opens_span, closes_span) = bounds(is_body), bounds(is_span)
    signs = codes_of(profile.stand_ins)
    stand_ins = take(signs, (sentences.so_far(opens_span) + len(signs) - 1) % len(signs))
    plain = where(is_span, stand_ins, profile.plain(plain))
    kept = interleave(opens | is_last, is_body & ~is_span | opens_span)

    starts = nonzero(opens | is_last)
    return select(interleave(full_like(plain, 0), plain), kept), Layout(
        text.codes,
        starts,
        _ends(closes, is_last),
        take(cumsum(text.is_(Kind.EDGE)), starts) - 1,
        take(is_shouted, starts),
        take(sums_before(opens_span), starts),
        nonzero(opens_span | is_last),
        _ends(closes_span, is_last),
    )


def _ends(closes: Array, is_last: Array) -> Array:
    return minimum(nonzero(closes | is_last) + 1, size(closes) - 1)


def is_reserved(codes: Array) -> Array:
    """The rules' own control characters, but for the edges."""
    return (codes > 0) & (codes <= LAST_RESERVED)


def without_strays(codes: Array) -> Array:
    """For translations of sentences that had no spans."""
    return select(codes, ~_strays(codes, is_reserved(codes)))


def _strays(codes: Array, is_stray: Array) -> Array:
    """Stand-ins that stand for nothing, each with the space that would be left over."""
    text = Text(codes, codes)
    opens, closes = (
        is_stray & equal(text.before(codes), 0),
        is_stray & (text.after(codes) < ord("0")),
    )
    return is_stray | equal(codes, _SPACE) & (text.after(closes) | text.before(opens))


def put_together(codes: Array, layout: Layout, profile: Profile) -> tuple[Array, Array]:
    """The texts with these translations in their sentences' places, and which had a span moved.

    Whatever the model wrote, each span comes out once. One whose stand-in it left out goes before
    the sentence's last stop.
    """
    text = Text(codes, profile.kinds(codes))
    is_edge = equal(codes, 0)
    sentences = Runs(is_edge)
    first_spans = layout.first_spans
    next_spans = concat(first_spans, first_spans[-1:])[1:]
    no_span = size(layout.span_starts) - 1

    # Of four stand-ins, the first one's second time in a sentence is for its fifth span.
    each = [equal(codes, ord(sign)) for sign in profile.stand_ins]
    turn = sum(
        as_int(is_own) * (number + len(each) * (sentences.so_far(is_own) - 1))
        for number, is_own in enumerate(each)
    )
    is_sign, count = (
        functools.reduce(operator.or_, each),
        sentences.spread(next_spans - first_spans),
    )
    is_span = is_sign & (turn < count)
    span = where(is_span, sentences.spread(first_spans) + turn, no_span)
    is_stray = ~is_edge & ~is_span & ((codes <= LAST_RESERVED) | is_sign & (count > 0))
    is_gone = is_edge | _strays(codes, is_stray)

    # All output is pieces of one table: the old texts, a space, the translations, the left-overs.
    space = size(layout.codes)
    is_shouted = sentences.spread(layout.is_shouted)
    table = concat(layout.codes, [_SPACE], where(is_shouted, profile.upper_output(codes), codes))
    span_lengths = layout.span_ends - layout.span_starts
    # The empty span at the end counts as missing, so that there is always a left-over.
    is_missing = as_int(equal(tally(span, no_span + 1), 0)) + as_int(equal(span_lengths, 0))
    left_overs = pieces(
        table,
        interleave(full_like(span_lengths, space), layout.span_starts),
        interleave(is_missing, is_missing * span_lengths),
    )
    left_over_ends = sums_before(is_missing * (1 + span_lengths))
    left_over_starts = take(left_over_ends, first_spans)
    left_over_lengths = take(left_over_ends, next_spans) - left_over_starts
    is_written = is_span | ~is_gone & ~text.is_(*STOPS, Kind.SPACE) | is_edge
    takes_left_overs = is_written & equal(sentences.to_come(is_written), 1)

    gap_starts, gap_lengths, leading, needs_space = _gaps(layout, profile)
    own_starts = where(is_span, take(layout.span_starts, span), space + 1 + text.positions)
    own_lengths = where(is_span, take(span_lengths, span), as_int(~is_gone))

    # A span that touched a word or a number would no longer be itself.
    previous = text.before(text.latest(~is_gone | is_edge))
    last = take(table, take(own_starts + maximum(own_lengths - 1, 0), previous))
    touches = _is_wordy(last, profile) & _is_wordy(take(table, own_starts), profile)
    touches &= is_span | take(is_span, previous)

    is_alone = as_int(is_edge)  # Left-overs need no space before them in an empty translation.
    offsets = interleave(
        full_like(codes, space),
        sentences.spread(gap_starts),
        full_like(codes, space),
        own_starts,
        size(table) + sentences.spread(left_over_starts) + is_alone,
    )
    lengths = interleave(
        as_int(is_edge & sentences.spread(leading)),
        as_int(is_edge) * sentences.spread(gap_lengths),
        as_int(touches | is_edge & sentences.spread(needs_space)),
        own_lengths,
        as_int(takes_left_overs) * maximum(sentences.spread(left_over_lengths) - is_alone, 0),
    )
    joined = pieces(concat(table, left_overs), offsets, lengths)
    return concat(joined, [0]), left_over_lengths > 0


def _is_wordy(codes: Array, profile: Profile) -> Array:
    is_cased = ~equal(profile.lower(codes), profile.upper(codes))
    return is_cased | equal(profile.kinds(codes), Kind.DIGIT)


def _gaps(layout: Layout, profile: Profile) -> tuple[Array, Array, Array, Array]:
    """The start and length of what comes before each sentence, and where it needs a space."""
    starts = concat([0], layout.ends)[:-1]
    lengths = layout.starts - starts
    follows = equal(concat([-1], layout.owners)[:-1], layout.owners)
    first, last = take(layout.codes, starts), take(layout.codes, maximum(layout.starts - 1, 0))
    if not profile.spaced_output:
        is_space = follows & equal(lengths, 1) & equal(last, _SPACE)
        return starts, where(is_space, 0, lengths), last < 0, last < 0

    def is_(codes: Array, *kinds: Kind) -> Array:
        return Text(codes, profile.kinds(codes)).is_(*kinds)

    second_last = take(layout.codes, maximum(layout.starts - 2, 0))
    opens = (lengths > 1) & is_(second_last, *BLANKS) & is_(last, *PUNCTUATION)  # a quote
    before = (lengths > 0) & is_(first, *ALPHANUMERIC)
    return starts, lengths, before, follows & ~is_(last, *BLANKS) & ~opens
