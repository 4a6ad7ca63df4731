"""Writing files safely, and the version of the saved format."""

import contextlib
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

FORMAT_VERSION = 2

PathLike: TypeAlias = str | os.PathLike[str]


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this keras-tfm reads formats up to "
            f"{FORMAT_VERSION}. Upgrade keras-tfm."
        )


def check_not_h5(path: PathLike) -> None:
    if str(path).endswith((".h5", ".hdf5")):
        raise ValueError(
            f"Keras could not load this model again from {path}. Use `model.save('model.keras')`, "
            "or `model.save_weights('model.weights.h5')` for the weights alone."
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


class FolderKind(NamedTuple):
    """A kind of folder that may be replaced, since nothing but its own files would go."""

    name: str
    marker: str  # a file that each such folder has
    files: str  # a pattern for the paths of all its files

    def check_replaceable(self, path: Path) -> None:
        if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir())):
            return
        if not (path / self.marker).is_file():
            raise FileExistsError(f"{path} exists and is not a {self.name}, so it is not replaced.")
        for item in path.rglob("*"):
            is_folder = item.is_dir() and not item.is_symlink()
            if not (is_folder or re.fullmatch(self.files, item.relative_to(path).as_posix())):
                raise FileExistsError(
                    f"{path} is not replaced, since that would delete {item}. Move that file, or "
                    "choose another folder."
                )


SAVED_MODEL = FolderKind(
    "SavedModel",
    "saved_model.pb",
    r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)",
)
UNZIPPED_MODEL = FolderKind(
    "Keras model", "model.weights.h5", r"(config|metadata)\.json|model\.weights\.h5"
)


@contextlib.contextmanager
def replacing(path: PathLike, kind: FolderKind | None = None) -> Iterator[Path]:
    """Yields a draft path, whose file or folder takes the place of `path` only on success.

    A folder with files in it is replaced only if it is of the given `kind`.
    """
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.draft-") as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        elif kind and path.exists():  # A rename cannot replace a folder that has files in it.
            kind.check_replaceable(path)
            path.rename(Path(scratch, f"{path.name}.old"))
        draft.replace(path)
