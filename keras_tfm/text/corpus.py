"""Sentence pairs from two aligned files, or from two columns of one."""

import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from keras_tfm.files import PathLike
from keras_tfm.text.lines import read_lines
from keras_tfm.text.tables import Table

log = logging.getLogger(__name__)

Pair = tuple[str, str]
_NumberedPairs = Iterator[tuple[int, str, str]]

_LANGUAGES = (
    "arabic|chinese|czech|deutsch|dutch|englisch|english|french|german|hindi|italian|japanese|"
    "korean|mandarin|polish|portuguese|russian|spanish|swedish|turkish|ukrainian|vietnamese|"
    "ara|cmn|deu|eng|fra|ger|ita|jpn|kor|por|rus|spa|zho"
)
_ROLES = (
    "source|target|src|tgt|trg|input|output|text|sentence|translation|original|word|lang(uage)?"
)
_LABEL = re.compile(
    rf"[a-z]{{2}}([-_][a-z]{{2,4}})?|(({_LANGUAGES}|{_ROLES})[\W_]*([a-z]{{2}}|\d)?\W*){{1,3}}",
    re.I,
)


class Corpus:
    """Pairs that are read afresh from disk each time they are iterated over."""

    def __init__(self, name: str, read: Callable[[], _NumberedPairs]) -> None:
        self.name = name
        self._read = read
        self._reported = False

    def numbered(self) -> _NumberedPairs:
        """`(line number, source, target)`. A pair with a blank side is left out, and reported."""
        kept, halves, first_half = 0, 0, 0
        for number, source, target in self._read():
            source, target = source.strip(), target.strip()
            if source and target:
                kept += 1
                yield number, source, target
            elif source or target:
                halves, first_half = halves + 1, first_half or number
        if not kept:
            cause = "every pair has a blank side" if halves else "empty"
            raise ValueError(f"{self.name}: {cause}; found no sentence pairs.")
        if halves and not self._reported:
            log.warning(
                "%s: left out %d pairs with one blank side; the first is at line %d.",
                *(self.name, halves, first_half),
            )
        self._reported = True

    def __iter__(self) -> Iterator[Pair]:
        return ((source, target) for _, source, target in self.numbered())


def _check_file(path: PathLike) -> None:
    if not Path(path).is_file():
        reason = "is not a regular file" if Path(path).exists() else "does not exist"
        raise FileNotFoundError(f"{path} {reason}.")


def read_aligned(source: PathLike, target: PathLike, *, encoding: str = "utf-8") -> Corpus:
    """The pairs in two files whose lines correspond. They may be gzipped.

    >>> _ = Path("a.en").write_text("Hello.\\n"), Path("a.de").write_text("Hallo.\\n")
    >>> list(tfm.read_aligned("a.en", "a.de"))
    [('Hello.', 'Hallo.')]
    """
    paths = (source, target)
    for path in paths:
        _check_file(path)

    def read() -> _NumberedPairs:
        counts = [0, 0]  # up to the last line that is not blank
        lone_blanks, first_lone = [0, 0], ""
        lines = itertools.zip_longest(*(read_lines(path, encoding) for path in paths))
        totals = [0, 0]
        for number, pair in enumerate(lines, 1):
            filled = [bool(line and not line.isspace()) for line in pair]
            for side in (0, 1):
                totals[side] += pair[side] is not None
                if filled[side]:
                    counts[side] = number
                elif filled[1 - side] and pair[side] is not None:
                    lone_blanks[side] += 1
                    first_lone = (
                        first_lone
                        or f" {paths[side]}, line {number}, is blank and its partner is not."
                    )
            yield number, pair[0] or "", pair[1] or ""
        if max(counts) > min(totals):
            raise ValueError(
                f"{source} has {totals[0]} lines but {target} has {totals[1]}; they must have "
                f"the same number.{first_lone}"
            )
        if lone_blanks[0] == lone_blanks[1] > 0:
            raise ValueError(
                f"The files have equally many blank lines, but in different places, so the pairs "
                f"between may be shifted.{first_lone} Remove the blank lines, or those pairs."
            )

    return Corpus(f"{source} and {target}", read)


def read_table(
    path: PathLike,
    columns: Sequence[int | str] = (1, 2),
    *,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """The pairs in two columns of a TSV or CSV file, which may be gzipped.

    Args:
        columns: The source's and the target's: numbers from 1, or names in the header.
        header: Whether the first row names the columns. None skips that row if both of its
            cells are usual labels, such as "source", "German" or "en".

    >>> _ = Path("a.csv").write_text('en,de\\n"Hi, you.","Hallo, du."\\n')
    >>> list(tfm.read_table("a.csv", columns=("de", "en")))
    [('Hallo, du.', 'Hi, you.')]
    """
    _check_file(path)
    if (
        len(columns) != 2
        or len(set(columns)) != 2
        or any(isinstance(c, int) and c < 1 for c in columns)
    ):
        raise ValueError(f"`columns` must be two different names or numbers from 1; got {columns}.")
    table = Table(path, encoding)
    (first, second), start = _find_columns(table, columns, header)

    def read() -> _NumberedPairs:
        for number, cells in table:
            if number < start:
                continue
            if len(cells) <= max(first, second) or "".join(cells[table.width :]).strip():
                raise ValueError(
                    f"{path}, line {number}: has {len(cells)} columns, where most rows have "
                    f"{table.width}. A sentence that holds {table.delimiter!r} must be in quotes."
                )
            yield number, cells[first], cells[second]

    return Corpus(str(path), read)


def _find_columns(
    table: Table, columns: Sequence[int | str], header: bool | None
) -> tuple[list[int], int]:
    """The columns' indices, and the line at which the pairs start, below any title and header."""
    top = list(itertools.islice(table, 20))
    for rank, (number, cells) in enumerate(top):
        labels = [cell.strip().casefold() for cell in cells]
        names = [column.strip().casefold() for column in columns if isinstance(column, str)]
        if not set(names) <= set(labels):
            continue
        indices = [
            c - 1 if isinstance(c, int) else labels.index(c.strip().casefold()) for c in columns
        ]
        if not all(index < len(cells) and labels[index] for index in indices):
            continue
        for index in indices:
            below = [row[index].strip() for _, row in top[rank + 1 :] if index < len(row)]
            if (
                tuple(columns) == (1, 2)
                and table.width > 2
                and len(below) > 2
                and all(map(str.isdigit, below))
            ):
                raise ValueError(
                    f"{table.path}, line {number}: column {index + 1} holds only numbers. "
                    "Choose the sentences' columns with --columns."
                )
        looks_like_header = all(_LABEL.fullmatch(labels[index]) for index in indices)
        start = number + 1 if names or (looks_like_header if header is None else header) else number
        if start > top[0][0]:
            log.info("%s: took the rows before line %d for a title or header.", table.path, start)
        return indices, start
    raise ValueError(
        f"{table.path}, line {top[0][0]}: found no columns {list(columns)}; the first row has "
        f"{len(top[0][1])}: {top[0][1]!r:.200}."
    )
