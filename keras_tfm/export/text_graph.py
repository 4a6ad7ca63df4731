"""sentencepiece's unigram tokenizer and its inverse, in ops that LiteRT has built in.

Text is a vector of bytes as int32. An interpreter pays for each op that it runs, so every step
works on all positions at once, and loops run over a trie's depth or a text's tokens.
"""

import numpy as np
import tensorflow as tf

from keras_tfm.backend import Tensor
from keras_tfm.backend.loops import write_at
from keras_tfm.export.branches import seldom
from keras_tfm.export.utf8 import character_lengths
from keras_tfm.text import tries
from keras_tfm.text.normalization import ESCAPED_MARK
from keras_tfm.text.tokenizer import Tokenizer

MOST_BYTES_A_TOKEN = 32  # Longer input is refused unread.

_SPACE, _GUARD = 32, ord(".")
_NO_BYTE = 0xFF  # in no key, being invalid in UTF-8
_DEEPEST = 64  # a piece has at most 16 characters
_REPLACEMENT = list("\ufffd".encode())
_WINDOW = 128  # bytes
_UNREACHED = -1e30


def read(text: Tensor, tokenizer: Tokenizer, most_tokens: int) -> tuple[Tensor, Tensor]:
    """The ids of any uint8 text, with the end token, and whether it is too long to use them."""
    too_many_bytes = tf.size(text) > MOST_BYTES_A_TOKEN * most_tokens
    # A space changes nothing, and spares every op after it an empty tensor.
    spaced = tf.concat([tf.constant([_SPACE], tf.uint8), text], axis=0)
    spaced = spaced[: tf.where(too_many_bytes, 1, tf.size(spaced))]
    ids = tokenize(tf.cast(spaced, tf.int32), tokenizer)
    return ids, too_many_bytes | (tf.size(ids) > most_tokens)


def most_bytes(proto: bytes, tokens: int) -> int:
    """The longest text that `detokenize` can make of so many tokens."""
    _, starts = tries.piece_bytes(tries.parse(proto))
    return tokens * max(int(np.diff(starts).max()), len(_REPLACEMENT))


def tokenize(text: Tensor, tokenizer: Tokenizer) -> Tensor:
    """The ids of a text that starts with a space, then the end token."""
    model = tries.parse(tokenizer.proto)
    vocabulary = tries.vocabulary(model)
    is_printable_ascii = (tf.reduce_min(text) >= _SPACE) & (tf.reduce_max(text) < 0x7F)
    text = _rewrite_unless(is_printable_ascii, text, model.normalizer_spec.precompiled_charsmap)
    # Each word keeps the one space before it. A last space stays, to become the end token.
    following = tf.concat([text[1:], [_SPACE]], axis=0)
    kept = tf.not_equal(text, _SPACE) | tf.not_equal(following, _SPACE)
    text = _where(tf.concat([text, [_SPACE]], axis=0), tf.concat([kept, [True]], axis=0))

    starts, lengths, ids = _best_split(text, vocabulary)
    is_known, unknown = ids >= 0, tokenizer.processor.unk_id()
    if vocabulary.first_byte_id is None:  # A run of unknown characters is one token.
        follows_known = tf.concat([[True], is_known], axis=0)[:-1]
        ids = _where(tf.where(is_known, ids, unknown), is_known | follows_known)
    else:
        table = tf.concat([text + vocabulary.first_byte_id, ids], axis=0)
        offsets = tf.where(is_known, tf.size(text) + tf.range(tf.size(ids)), starts)
        ids = _spans(table, offsets, tf.where(is_known, 1, lengths))
    if tokenizer.vocabulary_size < len(model.pieces):
        ids = tf.where(ids < tokenizer.vocabulary_size, ids, unknown)
    return tf.concat([ids[:-1], [tokenizer.special_ids.end]], axis=0)


def detokenize(ids: Tensor, tokenizer: Tokenizer, joins: Tensor = False) -> Tensor:
    """The valid UTF-8 of a padded row of ids. If it `joins` a text, its first spaces stay."""
    model = tries.parse(tokenizer.proto)
    table, starts = tries.piece_bytes(model)
    # One more piece is appended so that no tensor is empty, and is cut off at the end.
    table, starts = np.append(table, np.uint8(_GUARD)), np.append(starts, np.int32(len(table) + 1))
    ids = tf.concat([ids, [len(model.pieces)]], axis=0)
    ids = _where(ids, tf.not_equal(ids, tokenizer.special_ids.pad))
    offsets = tf.gather(starts, ids)
    text = tf.cast(_spans(table, offsets, tf.gather(starts, ids + 1) - offsets), tf.int32)
    is_soft = tf.equal(text, tries.SOFT_SPACE)
    first = tf.reduce_min(tf.where(is_soft, tf.size(text), tf.range(tf.size(text))))
    first = first if joins is False else tf.where(joins, 0, first)
    text = tf.where(is_soft, _SPACE, text)[first:]
    # Whole characters are valid, and our own rules rewrite only the escaped space mark.
    rules = model.denormalizer_spec.precompiled_charsmap
    needs_care = [p.type == p.BYTE or ESCAPED_MARK in p.piece for p in model.pieces]
    if any(needs_care):
        text = _rewrite_unless(~tf.reduce_any(tf.gather([*needs_care, False], ids)), text, rules)
    if tokenizer.strips:
        places = tf.range(1, tf.size(text) + 1)
        is_solid = tf.not_equal(text, _SPACE) & (places < tf.size(text))
        text = text[: tf.reduce_max(tf.where(is_solid, places, 0)) + 1]
    return tf.cast(text, tf.uint8)[:-1]


def _where(values: Tensor, mask: Tensor) -> Tensor:
    return tf.gather(values, tf.where(mask)[:, 0])


def _spans(table: Tensor, offsets: Tensor, lengths: Tensor) -> Tensor:
    """`table[offset : offset + length]` for each, end to end."""
    column = tf.range(tf.reduce_max(lengths))
    inside = tf.reshape(column < lengths[:, None], [-1])
    return tf.gather(table, _where(tf.reshape(offsets[:, None] + column, [-1]), inside))


def _matches(text: Tensor, trie: tries.Trie, deepest: int = _DEEPEST) -> Tensor:
    """`[depth, n]`: the value of the key `text[i : i + d + 1]` at `[d, i]`, or else -1."""
    size = tf.size(text)
    padded = tf.concat([text, tf.fill([deepest + 1], _NO_BYTE)], axis=0)
    positions, units = tf.range(size), tf.constant(trie.units)

    def descend(depth: Tensor, bases: Tensor, visited: Tensor) -> tuple[Tensor, ...]:
        byte = tf.gather(padded, positions + depth)
        unit = tf.gather(units, tf.bitwise.bitwise_xor(bases, byte))
        unit = tf.where((unit >= 0) & tf.equal(unit % 256, byte), unit, trie.dead * 512)
        return (
            depth + 1,
            tf.bitwise.right_shift(unit, 9),
            write_at(visited, depth, unit[None], axis=0),
        )

    depth, _, visited = tf.while_loop(
        lambda depth, bases, _: tf.reduce_min(bases) < trie.dead,
        descend,
        (0, tf.fill([size], trie.root), tf.zeros([max(deepest + 1, 4), size], tf.int32)),
    )
    visited = visited[: tf.maximum(depth, 4)]  # room for the longest character
    values = -1 - tf.gather(units, tf.bitwise.right_shift(visited, 9))
    return tf.where(visited % 512 >= 256, values, -1)


def _path(steps: Tensor) -> Tensor:
    """The positions reached from 0 by moving on `steps[i]` from each `i`, by pointer doubling."""
    size = tf.size(steps)
    jumps = tf.concat([tf.minimum(tf.range(size) + steps, size), [size]], axis=0)
    order = tf.range(size + 1)

    def double(known: Tensor, jumps: Tensor, path: Tensor) -> tuple[Tensor, ...]:
        onward = tf.gather(jumps, tf.gather(path, tf.maximum(order - known, 0)))
        return 2 * known, tf.gather(jumps, jumps), tf.where(order < known, path, onward)

    _, _, path = tf.while_loop(
        lambda known, *_: known < size, double, (1, jumps, tf.zeros_like(order))
    )
    return _where(path, (path < size) & (order < size))


def _rewrite_unless(is_needless: Tensor, text: Tensor, rules: bytes) -> Tensor:
    return seldom(~is_needless, lambda x: _rewrite(x, tries.rewriting(rules)), text, lambda: text)


def _rewrite(text: Tensor, rules: tries.Rewriting) -> Tensor:
    """Applies the longest rule from left to right, and turns each invalid byte into U+FFFD."""
    matches = _matches(text, rules.trie)
    depths = tf.range(1, tf.shape(matches)[0] + 1)[:, None]
    matched = tf.reduce_max(tf.where(matches >= 0, depths, 0), axis=0)
    value = tf.reduce_max(tf.where(tf.equal(depths, matched), matches, 0), axis=0)
    own = character_lengths(text)

    table = tf.concat([rules.results, _REPLACEMENT, tf.cast(text, tf.uint8)], axis=0)
    replacement, copy = len(rules.results), len(rules.results) + 3 + tf.range(tf.size(text))
    offsets = tf.where(matched > 0, value // 64, tf.where(own > 0, copy, replacement))
    lengths = tf.where(matched > 0, value % 64, tf.where(own > 0, own, 3))
    starts = _path(tf.where(matched > 0, matched, tf.maximum(own, 1)))
    return tf.cast(_spans(table, tf.gather(offsets, starts), tf.gather(lengths, starts)), tf.int32)


def _best_split(text: Tensor, vocabulary: tries.Vocabulary) -> tuple[Tensor, ...]:
    """Viterbi: the start, length and id of each piece, with id -1 for an unknown character."""
    ids = _matches(text, vocabulary.trie, vocabulary.longest)
    size = tf.size(text)
    lengths = tf.range(1, tf.shape(ids)[0] + 1)[:, None]
    fallback = tf.where(
        tf.equal(lengths, character_lengths(text)), vocabulary.unknown_score, _UNREACHED
    )
    scores = tf.where(ids >= 0, tf.gather(vocabulary.scores, tf.maximum(ids, 0)), fallback)

    # From here on, column j is for the pieces that end with byte j.
    starts = tf.range(1, size + 1) - lengths
    source = tf.maximum(starts, 0)
    cells = (lengths - 1) * size + source
    scores = tf.where(starts >= 0, tf.gather(tf.reshape(scores, [-1]), cells), _UNREACHED)

    best = _best_scores(source, scores)
    # sentencepiece breaks a tie for the longer piece.
    is_best = (tf.gather(best, source) + scores >= best[1:]) & (scores > _UNREACHED)
    chosen = tf.reduce_max(tf.where(is_best, lengths, 1), axis=0)
    ends = tf.reverse(size - 1 - _path(tf.reverse(chosen, [0])), [0])
    chosen = tf.gather(chosen, ends)
    starts = ends + 1 - chosen
    return starts, chosen, tf.gather(tf.reshape(ids, [-1]), (chosen - 1) * size + starts)


def _best_scores(source: Tensor, scores: Tensor) -> Tensor:
    """The best split's score for each prefix of the text, from the empty one on.

    Each round finds the best splits that have one more piece. It does so within a window, or the
    time would grow with the square of the length.
    """

    def settle(known: Tensor) -> tuple[Tensor]:
        window = slice(tf.size(known) - 1, tf.size(known) - 1 + _WINDOW)
        starts, gains = source[:, window], scores[:, window]

        def relax(_: Tensor, best: Tensor) -> tuple[Tensor, Tensor]:
            totals = tf.gather(tf.concat([known, best], axis=0), starts) + gains
            better = tf.maximum(tf.reduce_max(totals, axis=0), _UNREACHED)
            return tf.reduce_any(better > best), better

        unreached = tf.fill(tf.shape(gains)[1:], _UNREACHED)
        _, best = tf.while_loop(lambda changed, _: changed, relax, (True, unreached))
        return (tf.concat([known, best], axis=0),)

    size, empty = tf.shape(source)[1], (tf.zeros([1]),)
    return tf.while_loop(lambda x: tf.size(x) <= size, settle, empty, (tf.TensorShape([None]),))[0]
