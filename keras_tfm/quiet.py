"""Keeps the frameworks' start-up logs out of our own commands. Imported before Keras is.

`python -m keras_tfm` and the script both import the package before any code in `cli` runs, by
which time it is too late. A program that imports the library keeps its own settings.
"""

import os
import sys
from pathlib import Path

QUIET_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # oneDNN announces itself at any level, and XLA does not use it. Its pooled allocator does
    # matter, so ask for that one alone: without it each step faults its memory in afresh.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
}

_program = (
    sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else Path("".join(sys.argv[:1])).stem
)
if _program in ("keras_tfm", "keras-tfm"):
    for _name, _value in QUIET_ENVIRONMENT.items():
        os.environ.setdefault(_name, _value)
