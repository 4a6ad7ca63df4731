"""The time and memory from `tfm.train`'s call to its first step, for a corpus of a given size."""

import argparse
import random
import resource
import tempfile
import time
from pathlib import Path

from harness import read_multi30k

import keras_tfm as tfm
from keras_tfm.recipes.monitor import Monitor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder with Multi30k's train.en and train.de")
parser.add_argument("pairs", type=int)
args = parser.parse_args()


def report(*_, **__):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    raise SystemExit(
        f"{args.pairs:,} pairs: first step after {time.monotonic() - start:.0f} s, {peak:.2f} GB"
    )


with tempfile.TemporaryDirectory() as folder:
    paths = Path(folder, "source"), Path(folder, "target")
    for path, lines in zip(paths, read_multi30k(args.data, "train"), strict=True):
        choose = random.Random(0).choice
        with path.open("w", encoding="utf-8") as file:  # The number makes each pair distinct.
            file.writelines(f"{choose(lines)} {number}\n" for number in range(args.pairs))
    Monitor.on_train_batch_end = report
    start = time.monotonic()
    tfm.train(tfm.read_aligned(*paths), Path(folder, "m.keras"), epochs=1)
