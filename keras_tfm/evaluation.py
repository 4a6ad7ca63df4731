"""BLEU and chrF, by sacreBLEU."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

from keras_tfm.text.lines import text_list
from keras_tfm.text.scripts import UNSPACED_SCRIPTS, script_of

_LONGEST_NGRAM = 4


class Scores(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # sacreBLEU's record of its settings


def score_translations(
    translations: Iterable[str], references: Iterable[str], tokenize: str | None = None
) -> Scores:
    """Corpus BLEU and chrF. A perfect output scores 100 in every script and at every length.

    The settings are sacreBLEU's defaults, except that BLEU counts no n-grams that are longer than
    every reference; the signature then ends in the order that it used. `tokenize` is sacreBLEU's.
    None is "13a", but "zh" for Chinese and "char" for other scripts that have no spaces.

    >>> round(tfm.score_translations(["A dog runs home ."], ["A dog runs home."]).bleu)
    100
    """
    import sacrebleu

    translations = text_list("translations", translations)
    references = text_list("references", references)
    if len(translations) != len(references) or not references:
        raise ValueError(
            "Expected as many translations as references, and at least one; "
            f"got {len(translations)} and {len(references)}."
        )
    tokenize = tokenize or _tokenizer_for(" ".join(references))
    split = sacrebleu.BLEU(tokenize=tokenize).tokenizer
    order = min(max(len(split(text).split()) for text in references), _LONGEST_NGRAM) or 1
    bleu = sacrebleu.BLEU(tokenize=tokenize, force=True, max_ngram_order=order)
    return Scores(
        bleu.corpus_score(translations, [references]).score,
        sacrebleu.CHRF().corpus_score(translations, [references]).score,
        str(bleu.get_signature()) + (f"|order:{order}" if order < _LONGEST_NGRAM else ""),
    )


def _tokenizer_for(text: str) -> str:
    """13a would take a sentence without spaces for one word, and zh splits only Han characters."""
    scripts = {character: script_of(character) for character in set(text) if character.isalpha()}
    counts = collections.Counter(map(scripts.get, text))
    unspaced = sum(counts[script] for script in UNSPACED_SCRIPTS)
    # A word of another script counts as one, or "Windows" would outweigh a Chinese sentence.
    words = sum(
        any(c in scripts and scripts[c] not in UNSPACED_SCRIPTS for c in word)
        for word in text.split()
    )
    if unspaced <= words:
        return "13a"
    return "zh" if counts["CJK"] >= 0.95 * unspaced else "char"
