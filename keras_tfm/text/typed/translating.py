"""Whole texts through a model that translates sentences."""

import statistics
from collections.abc import Callable

from keras_tfm.text.translation import TextTooLongError, Translation
from keras_tfm.text.typed.profile import Profile
from keras_tfm.text.typed.strings import Sentences

Candidates = list[list[Translation]]


def by_sentence(
    texts: list[str], profile: Profile, translate: Callable[[list[str]], Candidates]
) -> Candidates:
    """A text's second candidate is made of the second of each sentence, and so on."""
    sentences = Sentences(texts, profile)
    try:
        found = translate(sentences.sources)
    except TextTooLongError as error:
        which = f"the sentence {sentences.sources[error.index][:30]!r}... has"
        raise TextTooLongError(sentences.owners[error.index], f"{which} {error.size}") from None
    own: list[Candidates] = [[] for _ in texts]
    for owner, candidates in zip(sentences.owners, found, strict=True):
        own[owner].append(candidates)

    def ranked(candidates: Candidates, rank: int) -> list[Translation]:
        return [beam[min(rank, len(beam) - 1)] for beam in candidates]

    results: Candidates = [[] for _ in texts]
    for rank in range(max(map(len, found), default=1)):
        joined = sentences.joined([x.text for x in ranked(found, rank)])
        for result, beams, (text, moved) in zip(results, own, joined, strict=True):
            if rank < max(map(len, beams), default=1):
                parts = ranked(beams, rank)
                score = statistics.fmean([x.score for x in parts] or [0])
                cut, unread = any(x.cut for x in parts), any(x.unread for x in parts)
                result.append(Translation(text, score, cut, moved, unread))
    return results
