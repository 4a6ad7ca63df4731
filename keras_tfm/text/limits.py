"""Refuses texts that are longer than a model takes."""

from collections.abc import Callable, Iterable

from keras_tfm.text.lines import MAX_LINE_CHARACTERS, text_list
from keras_tfm.text.translation import TextTooLongError

Encode = Callable[[list[str]], list[list[int]]]


def checked_texts(texts: Iterable[str]) -> list[str]:
    texts = text_list("texts", texts)
    for index, text in enumerate(texts):
        if len(text) > MAX_LINE_CHARACTERS:
            size = f"{len(text):,} characters, for a limit of {MAX_LINE_CHARACTERS:,}."
            raise TextTooLongError(index, size)
    return texts


def encode_within(encode: Encode, texts: Iterable[str], limit: int, added: int) -> list[list[int]]:
    """The ids of each text, which with `added` more must be at most `limit`."""
    encoded = encode(checked_texts(texts))
    for index, ids in enumerate(encoded):
        if len(ids) + added > limit:
            size = f"{len(ids) + added:,} tokens, for a limit of {limit:,}."
            raise TextTooLongError(index, f"{size} Split it, or raise `max_source_length`.")
    return encoded


def encode_after(
    prefix_ids: list[int], encode: Encode, texts: Iterable[str], limit: int
) -> list[list[int]]:
    """Sources, which get an end token later. A blank one has no ids, not even the prefix's."""
    encoded = encode_within(encode, texts, limit, 1 + len(prefix_ids))
    return [ids and prefix_ids + ids for ids in encoded] if prefix_ids else encoded
