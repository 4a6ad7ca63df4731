"""Rows of cells from TSV and CSV files, as programs and spreadsheets write them."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_tfm.files import PathLike
from keras_tfm.text.lines import read_lines

_SAMPLE_LINES = 500
_TITLE_LINES = 3
_QUOTED = r'"(?:[^"]|"")*"'
_TSV_CELL = re.compile(rf"(?:^|\t)({_QUOTED}(?=\t|$)|[^\t]*)")


class Table:
    """A delimited file. `width` is how many cells most of its rows have."""

    def __init__(self, path: PathLike, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        sample = list(itertools.islice(filter(str.strip, self._lines()), _SAMPLE_LINES))
        if not sample:
            raise ValueError(f"{path} is empty.")
        is_csv = ".csv" in Path(str(path).lower()).suffixes
        # Sentences hold commas, so a file is split at them only if it says that it is CSV.
        shapes = {
            delimiter: _shape(sample, delimiter) for delimiter in ("\t;," if is_csv else "\t;")
        }
        self.delimiter = max(shapes, key=lambda delimiter: shapes[delimiter][0])
        regular_rows, self.width = shapes[self.delimiter]
        if 2 * regular_rows < max(len(sample) - _TITLE_LINES, 1):
            raise ValueError(
                f"{path}, line 1: found no columns. They must be separated by tabs or "
                "semicolons, or by commas in a file whose name ends in .csv."
            )
        self._is_quoted = self.delimiter != "\t" or _uses_quoting(self._lines())

    def _lines(self) -> Iterator[str]:
        return read_lines(self.path, self.encoding)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the number of its first line."""
        if not self._is_quoted:
            rows = enumerate((line.split("\t") for line in self._lines()), 1)
            return ((number, cells) for number, cells in rows if "".join(cells).strip())
        return self._quoted_rows()

    def _quoted_rows(self) -> Iterator[tuple[int, list[str]]]:
        reader = _reader(self._lines(), self.delimiter, strict=True)
        number = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {number}: unbalanced quotes ({error}). A cell that starts "
                "with a quote must be quoted whole, with its inner quotes doubled."
            ) from error


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    # A cell may span lines; its line breaks become spaces.
    tidy = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)
    return csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _shape(lines: list[str], delimiter: str) -> tuple[int, int]:
    """How many lines have the commonest number of cells above one, and that number."""
    widths = (len(next(_reader([line], delimiter, strict=False))) for line in lines)
    if delimiter == "\t":
        widths = (len(_TSV_CELL.findall(line)) for line in lines)
    counts = collections.Counter(width for width in widths if width > 1)
    return max(
        ((count, width) for width, count in counts.items()),
        default=(0, 0),
        key=lambda x: (x[0], -x[1]),
    )


def _uses_quoting(lines: Iterable[str]) -> bool:
    """Whether the quotes in a TSV file are a writer's quoting, or else part of its sentences.

    A writer leaves no quote outside a quoted cell, and quotes either every cell or those that
    need it.
    """
    needed, all_quoted = False, True
    for line in filter(str.strip, lines):
        if '"' not in line:
            all_quoted = False
            continue
        for cell in _TSV_CELL.findall(line):
            if re.fullmatch(_QUOTED, cell):
                needed |= bool(re.search('["\t,]', cell[1:-1]))
            elif '"' in cell:
                return False
            elif cell:
                all_quoted = False
    return needed or all_quoted
