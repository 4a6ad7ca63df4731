"""What a live translator and an exported one share."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

FLAWS = {
    "cut": "reached the length limit, `max_length`, and may be cut short",
    "moved": "had no place for a copied span, which was put at the end of its sentence",
    "unread": "had a character that the model's vocabulary lacks, and did without it",
}


class Translation(NamedTuple):
    """One candidate. Of several sentences, the `score` is their mean.

    `cut` says that the search reached `max_length` before it had ended. `moved` says that the model
    found no place for a number, link or other copied span, which so stands at its sentence's end.
    `unread` says that the text has a character which the vocabulary lacks and no rule copied.

    >>> ((best,),) = tfm.LiteTranslator("saved_models/g2p.tflite").candidates(["dog"])
    >>> best.text, best.cut
    ('D AO G', False)
    """

    text: str
    score: float
    cut: bool
    moved: bool = False
    unread: bool = False


class TextTooLongError(ValueError):
    """Item `index` of the texts is longer than the model takes."""

    def __init__(self, index: int, size: str) -> None:
        super().__init__(index, size)  # so that it can be pickled, as process pools need
        self.index, self.size = index, size
        self.reason = f"is too long: {size}"

    def __str__(self) -> str:
        return f"Text {self.index} {self.reason}"


def best_texts(candidates: list[list[Translation]], as_one: bool, warn: bool = True) -> Any:
    """The best text of each, or of the only one. Plain strings cannot show a flaw, so it warns."""
    best = [found[0] for found in candidates]
    for flaw, meaning in FLAWS.items() if warn else ():
        if flawed := [index for index, found in enumerate(best) if getattr(found, flaw)]:
            count = f"{len(flawed)} of {len(best)} outputs"
            warnings.warn(f"{count} {meaning}; the first is of text {flawed[0]}.", stacklevel=3)
    return best[0].text if as_one else [translation.text for translation in best]


class Translates:
    """Gives `translate` to whatever has `candidates`."""

    def candidates(
        self, texts: Any, *, n_best: int | None = None, **options: Any
    ) -> list[list[Translation]]:
        raise NotImplementedError

    def translate(self, texts: str | Iterable[str], **options: Any) -> Any:
        """A translation for each text, or one for one string. Blank text gives "".

        The options are those of `candidates`. Warns of a flaw, such as a translation that reached
        `max_length`; `candidates` names the flaws of each.
        """
        return best_texts(self.candidates(texts, n_best=1, **options), isinstance(texts, str))
