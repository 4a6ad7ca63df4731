"""BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from typing import NamedTuple


class Scores(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # sacreBLEU's record of its settings


def score_translations(
    translations: Sequence[str], references: Sequence[str], tokenize: str | None = None
) -> Scores:
    """Corpus BLEU and chrF with sacreBLEU's defaults.

    `tokenize` is sacreBLEU's. None is "13a", or "zh" for references that are mostly Chinese or
    Japanese, where 13a would take each sentence for one word.

    >>> round(tfm.score_translations(["A dog runs home ."], ["A dog runs home."]).bleu)
    100
    """
    import sacrebleu

    if len(translations) != len(references) or not references:
        raise ValueError(
            "Expected as many translations as references, and at least one; "
            f"got {len(translations)} and {len(references)}."
        )
    if tokenize is None:
        text = "".join(references)
        unspaced = sum("\u3040" <= character <= "\u9fff" for character in text)
        tokenize = "zh" if 2 * unspaced > len(text) else "13a"
    bleu = sacrebleu.BLEU(tokenize=tokenize, force=True)
    arguments = list(translations), [list(references)]
    return Scores(
        bleu.corpus_score(*arguments).score,
        sacrebleu.CHRF().corpus_score(*arguments).score,
        str(bleu.get_signature()),
    )
