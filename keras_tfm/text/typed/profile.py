"""What a translator knows of its two languages, and the tables that follow from that."""

import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from keras_tfm.text.typed.arrays import Array, Table, interleave, minimum, select, where
from keras_tfm.text.typed.characters import (
    CODE_POINTS,
    LAST_RESERVED,
    LETTERS,
    STAND_INS,
    Kind,
    codes_of,
    unicode,
)
from keras_tfm.text.typed.lexicon import Form, Lexicon

RULES = "sentences", "numbers", "spans", "case", "characters"

# Signs that keyboards put in each other's place. A rare one becomes the commonest of its family, or
# else the first. A rare quote or dash always becomes the first, which can both open and close.
_WIDTHS = ".。．｡…", "?？", "!！", ",，、", ":：", ";；", "(（", ")）"
_STYLES = "'’‘‚‹›＇`´", '"“”„«»「」『』＂', "-‐‑–—－"


def rule_names(rules: str | Iterable[str]) -> tuple[str, ...]:
    """From names, or one string of them with commas between, or "all" or "none"."""
    parts = [rules] if isinstance(rules, str) else rules
    names = [name.strip() for part in parts for name in part.split(",")]
    if names in (["all"], ["none"]):
        return RULES if names == ["all"] else ()
    if unknown := [name for name in names if name not in RULES]:
        raise ValueError(
            f"There is no rule {unknown[0]!r}. Choose from {','.join(RULES)}, or all, or none."
        )
    return tuple(name for name in RULES if name in names)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Profile:
    """Its fields are part of the saved format."""

    applied: tuple[str, ...] = RULES
    scripts: tuple[str, ...] = ()  # that the model translates
    common: str = dataclasses.field(default="", repr=False)  # signs often seen, commonest first
    month_signs: str = ""  # before which a number up to 12 is translated, as in 4月
    words: str = dataclasses.field(default="", repr=False)  # the lexicon's entries, in base 64
    rare_form: int = Form.LOWER  # of a word that is not in the lexicon
    has_capitals: bool = True
    spaced_output: bool = True
    dotless_i: tuple[bool, ...] = (False, False)  # in the source, and in the target
    # These are for a pretrained model.
    stand_ins: str = STAND_INS  # or signs that it copies of its own accord
    alphabet: str = dataclasses.field(
        default="", repr=False
    )  # if it has no other letters or digits
    reads_lower_case: bool = False  # so that only upper and title case are changed
    has_tags: bool = False  # such as >>fra<<, which keep the text that they begin in one piece

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self).items()
        return {name: list(x) if isinstance(x, tuple) else x for name, x in fields}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        tuples: dict[str, Any] = {
            name: tuple(x) for name, x in config.items() if isinstance(x, list)
        }
        return cls(**config | tuples)

    def applies(self, *rules: str) -> bool:
        """Whether any of them does."""
        return any(rule in self.applied for rule in rules)

    @functools.cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.words)

    @functools.cached_property
    def _look_alikes(self) -> dict[str, str]:
        plain: dict[str, str] = {}
        for family in (*_WIDTHS, *_STYLES) if self.applies("characters") else ():
            seen = [sign for sign in self.common if sign in family and family in _WIDTHS]
            usual = [*seen, *family][0]
            plain |= {sign: usual for sign in family if sign not in self.common + usual}
        return plain

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        """Ligatures, as from a PDF file, and full-width letters."""
        if not (self.applies("characters") and "LATIN" in self.scripts):
            return {}
        codes = *range(0xFB00, 0xFB07), *range(0xFF21, 0xFF3B), *range(0xFF41, 0xFF5B)
        return {chr(code): unicodedata.normalize("NFKC", chr(code)) for code in codes}

    def spelled_out(self, codes: Array) -> Array:
        if not self._spellings:
            return codes
        first, *others = (table[codes] for table in self._letters_of_spellings)
        letters = interleave(where(first > 0, first, codes), *others)
        return select(letters, interleave(codes >= 0, *(x > 0 for x in others)))

    @functools.cached_property
    def _letters_of_spellings(self) -> list[Table]:
        tables = np.zeros((3, CODE_POINTS), "uint8")
        for sign, letters in self._spellings.items():
            tables[: len(letters), ord(sign)] = codes_of(letters)
        return list(map(Table, tables))

    @functools.cached_property
    def _kinds(self) -> Table:
        """A character that is replaced has `len(Kind)` added."""
        kinds = unicode().kinds.copy()
        unseen = kinds > Kind.MARK
        is_common = np.zeros(CODE_POINTS, bool)
        is_common[codes_of(self.common)] = True
        is_kept = (
            is_common if self.applies("characters") else np.arange(CODE_POINTS) > LAST_RESERVED
        )
        kinds[unseen & is_kept] = Kind.MARK
        if self.applies("spans"):
            foreign = np.isin(kinds, LETTERS)
            for name in self.scripts:
                foreign[unicode().scripts.get(name, [])] = False
            if self.alphabet:
                is_lacking = np.isin(kinds, (*LETTERS, Kind.DIGIT))
                is_lacking[codes_of(self.alphabet)] = False
                foreign |= is_lacking
            kinds[foreign] = Kind.FOREIGN
            is_common[codes_of("".join(_WIDTHS + _STYLES))] = True
            is_common[codes_of("@#{_°²³" + self.stand_ins)] = False  # which mark out spans
            kinds[(kinds == Kind.CLOSER) & ~is_common] = Kind.SYMBOL
            kinds[(kinds == Kind.SYMBOL) & is_common] = Kind.PUNCTUATION
        kinds[codes_of("".join([*self._look_alikes, *self._spellings]))] += len(Kind)
        return Table(kinds)

    def kinds(self, codes: Array) -> Array:
        return self._kinds[codes] % len(Kind)

    def kinds_as_typed(self, codes: Array) -> Array:
        """Like `kinds`, but a character that is to be replaced counts as invisible."""
        return minimum(self._kinds[codes], int(Kind.INVISIBLE))

    @functools.cached_property
    def plain(self) -> "Mapping":
        return Mapping(self._look_alikes)

    @property
    def lower(self) -> "Mapping":
        return _case_mapping(str.lower, "Iıİi" if self.dotless_i[0] else "İi")

    @property
    def upper(self) -> "Mapping":
        return _case_mapping(str.upper, "iİ" if self.dotless_i[0] else "ßẞ")

    @property
    def upper_output(self) -> "Mapping":
        return _case_mapping(str.upper, "iİ" if self.dotless_i[1] else "ßẞ")

    @property
    def bare(self) -> "Mapping":
        """To lower case without accents, so that a word has one key however it was typed."""
        return _case_mapping(_bare, "")


class Mapping:
    """From characters to characters, as code points."""

    def __init__(self, changes: dict[str, str]) -> None:
        old, new = codes_of("".join(changes)), codes_of("".join(changes.values()))
        steps = np.zeros(CODE_POINTS, "int32")
        steps[old] = new - old
        self._steps = Table(steps)

    def __call__(self, codes: Array) -> Array:
        return codes + self._steps[codes]


def _bare(letter: str) -> str:
    return unicodedata.normalize("NFD", letter.upper().lower())[0]


@functools.cache
def _case_mapping(change: Callable[[str], str], exceptions: str) -> Mapping:
    changes = {old: new for old in unicode().cased if len(new := change(old)) == 1}
    return Mapping(changes | dict(zip(exceptions[::2], exceptions[1::2], strict=True)))
