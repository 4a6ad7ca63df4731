"""Lines of text from a file or a stream."""

import codecs
import gzip
import io
import queue
import re
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from keras_tfm.files import PathLike

MAX_LINE_CHARACTERS = 100_000

Item = TypeVar("Item")

_PAUSE_SECONDS = 0.1
_UNDECODED = re.compile("[\udc80-\udcff\0]")


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a text file, which may be gzipped, without their ends."""
    with gzip.open(path) if Path(path).suffix.lower() == ".gz" else open(path, "rb") as stream:
        yield from stream_lines(stream, str(path), encoding)


def stream_lines(stream: Any, name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a buffered binary stream. U+2028, form feed and the like do not end one."""
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(f"There is no encoding called {encoding!r}.") from error
    number = 1
    try:
        # A lone CR ends lines only in a file with no LF; elsewhere it would shift the pairs.
        start = stream.peek(1)
        newline = "\r" if b"\r" in start[:-1] and b"\n" not in start else "\n"
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=newline)
        while line := text.readline(MAX_LINE_CHARACTERS + 2):
            if len(line.removesuffix("\n").removesuffix("\r")) > MAX_LINE_CHARACTERS:
                raise ValueError(
                    f"{name}, line {number}: longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters."
                )
            if _UNDECODED.search(line):
                raise UnicodeError
            yield line.strip("\r\n").removeprefix("\ufeff")
            number += 1
    except UnicodeError as error:
        raise ValueError(
            f"{name}, line {number}: not {encoding} text, or holds a NUL. Save the file as UTF-8, "
            "or name its encoding with --encoding, such as utf-16 or cp1252."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name}, line {number}: a damaged gzip file ({error}).") from error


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


def text_list(name: str, texts: Iterable[str]) -> list[str]:
    """The texts as a list of plain strings, or an error that names the first that is not one."""
    if isinstance(texts, bytes):
        raise TypeError(f"`{name}` must be strings; got bytes. Decode them first.")
    checked = []
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"`{name}` must be strings; item {index} is {text!r:.60}.")
        checked.append(str(text))
    return checked
