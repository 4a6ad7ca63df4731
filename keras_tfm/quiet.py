"""Keeps the frameworks' start-up logs out of our own commands. Imported before Keras is.

`python -m keras_tfm` and the script both import the package before any code in `cli` runs, by
which time it is too late. A program that imports the library keeps its own settings.
"""

import os
import sys
from pathlib import Path

_program = (
    sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else Path("".join(sys.argv[:1])).stem
)
if _program in ("keras_tfm", "keras-tfm"):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN announces itself at any level, as TensorFlow is imported.
    _stderr = os.dup(2)
    with open(os.devnull, "wb") as _nowhere:
        os.dup2(_nowhere.fileno(), 2)
    try:
        import keras  # noqa: F401
    finally:
        os.dup2(_stderr, 2)
        os.close(_stderr)
