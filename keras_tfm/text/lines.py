"""Lines of text from a stream."""

import codecs
import io
import lzma
import queue
import random
import re
import threading
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

MAX_LINE_CHARACTERS = 100_000

Item = TypeVar("Item")

_PAUSE_SECONDS = 0.1
_UNDECODED = re.compile("[\udc80-\udcff\0]")
_HEAD_BYTES = 1 << 16
_UNPACK = "Unpack it first; only files whose names end in .gz, .xz or .bz2 are read as they are."
_AS_TABLE = "Save its two columns as a TSV or CSV file."
# How the files begin that people take for a corpus, and what to do with each.
_NOT_TEXT = {
    rb"PK\x03\x04.*(\[Content_Types]\.xml|xl/|opendocument)": ("an office document", _AS_TABLE),
    rb"PK\x03\x04": ("a zip archive", "Unzip it, and name the text files inside."),
    rb"\xd0\xcf\x11\xe0": ("an office document", _AS_TABLE),
    rb"PAR1\x15": ("a Parquet file", _AS_TABLE),
    rb".{257}ustar[\0 ]": ("a tar archive", "Unpack it, and name the text files inside."),
    rb"\x1f\x8b": ("gzip data", _UNPACK),
    rb"\xfd7zXZ": ("xz data", _UNPACK),
    rb"BZh\d1AY": ("bzip2 data", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("Zstandard data", _UNPACK),
    # The optional NULs are UTF-16's, in which translation memories are often saved.
    rb"[\xef\xbb\xbf\xfe\xff\s\0]*(<\0?[?!].{0,600})?<\0?t\0?m\0?x\0?[\s>]": (
        "a TMX translation memory",
        "Export it as two aligned text files, or as a TSV file.",
    ),
}


def stream_lines(stream: Any, name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a binary stream, without their ends. U+2028 and the like do not end one."""
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(f"There is no encoding called {encoding!r}.") from error
    number = 1
    try:
        stream = io.BufferedReader(stream, _HEAD_BYTES)
        head = stream.peek()
        _check_is_text(name, head)
        newline = _line_end(head.decode(encoding, errors="ignore"))
        with io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=newline) as text:
            while line := text.readline(MAX_LINE_CHARACTERS + 2):
                _check_line(line, name, number)
                yield line.strip("\r\n").removeprefix("\ufeff")
                number += 1
    except UnicodeError as error:
        raise ValueError(
            f"{name}, line {number}: not {encoding} text, or holds a NUL. Save the file as UTF-8, "
            "or name its encoding with --encoding, such as utf-16 or cp1252."
        ) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):
            raise
        kind = name.rpartition(".")[2].replace("gz", "gzip")
        raise ValueError(f"{name}, line {number}: a damaged {kind} file ({error}).") from error


def _check_is_text(name: str, head: bytes) -> None:
    for start, (kind, advice) in _NOT_TEXT.items():
        if re.match(start, head, re.DOTALL):
            raise ValueError(f"{name} is {kind}, and not plain text. {advice}")


def _line_end(head: str) -> str | None:
    """LF, unless most lines end in CR. Where they do not, a stray CR would shift the pairs."""
    inner = head.strip().replace("\r\n", "\n")
    return None if len(re.findall("\r(?![\r\n])", inner)) > inner.count("\n") else "\n"


def _check_line(line: str, name: str, number: int) -> None:
    if len(line.removesuffix("\n").removesuffix("\r")) > MAX_LINE_CHARACTERS:
        raise ValueError(
            f"{name}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
        )
    if _UNDECODED.search(line):
        raise UnicodeError


def in_chunks(items: Iterable[Item], most: int) -> Iterator[list[Item]]:
    """Lists of up to `most` items. A pause in the input ends one, so a pipe gets its answer."""
    waiting: queue.Queue[Any] = queue.Queue(most)

    def read() -> None:
        try:
            for item in items:
                waiting.put(item)
            waiting.put(StopIteration())
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[Item] = []
    while True:
        try:
            item = waiting.get(timeout=_PAUSE_SECONDS if chunk else None)
        except queue.Empty:
            item = None
        if item is not None and not isinstance(item, Exception):
            chunk.append(item)
            if len(chunk) < most:
                continue
        if chunk:
            yield chunk
            chunk = []
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item


def sample_of(items: Iterable[Item], most: int) -> list[Item]:
    """A reservoir sample, the same each time."""
    kept: list[Item] = []
    chance = random.Random(0)
    for seen, item in enumerate(items):
        if seen < most:
            kept.append(item)
        elif (slot := int(chance.random() * (seen + 1))) < most:
            kept[slot] = item
    return kept


def text_list(name: str, texts: Iterable[str]) -> list[str]:
    """One text or many as a list of plain strings, or an error that names what is not one."""
    if isinstance(texts, bytes):
        raise TypeError(f"`{name}` must be strings; got bytes. Decode them first.")
    checked = []
    for index, text in enumerate([texts] if isinstance(texts, str) else texts):
        if not isinstance(text, str):
            raise TypeError(f"`{name}` must be strings; item {index} is {text!r:.60}.")
        checked.append(str(text))
    return checked
