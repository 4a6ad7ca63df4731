"""Writing files safely, and the version of the saved format."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

FORMAT_VERSION = 1

PathLike: TypeAlias = str | os.PathLike[str]


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this keras-tfm reads formats up to "
            f"{FORMAT_VERSION}. Upgrade keras-tfm."
        )


def check_writable(path: Path) -> None:
    """Fails now, rather than after the work, if no file can be made at `path`."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder.")
    if not path.absolute().parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    try:
        tempfile.TemporaryFile(dir=path.absolute().parent).close()
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error


def remove_drafts(path: Path) -> None:
    """Removes what `replacing` left behind in a process that was killed."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.draft-*"):
        shutil.rmtree(scratch)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a draft path, whose file or folder takes the place of `path` only on success."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.draft-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        elif path.is_dir():  # A rename cannot replace a folder that has files in it.
            path.rename(Path(scratch, f"{path.name}.old"))
        draft.replace(path)
