"""Everything around training and decoding, in seconds, on each backend."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import MODEL, read_multi30k

BACKENDS = ("tensorflow", "jax", "torch")
LITERT_ALONE = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter
translate = Interpreter("m.tflite").get_signature_runner("translate")
translate(text=np.frombuffer("A dog runs.".encode(), np.uint8))
"""
PROCESSES = {
    "`import keras`": ["-c", "import keras"],
    "`import keras, keras_tfm`": ["-c", "import keras, keras_tfm"],
    "`keras-tfm --help`": ["-m", "keras_tfm", "--help"],
    "`keras-tfm export`, int8": ["-m", "keras_tfm", "export", MODEL, "m.tflite", "--quantize=int8"],
    "`keras-tfm translate`, one line, `.keras`": ["-m", "keras_tfm", "translate", MODEL, "one"],
    "The same, `.tflite`": ["-m", "keras_tfm", "translate", "m.tflite", "one"],
    "LiteRT alone, one sentence": ["-c", LITERT_ALONE],
}


def timed(name, work):
    start = time.perf_counter()
    result = work()
    print(f"{name}\t{time.perf_counter() - start:.2f}", flush=True)
    return result


def time_everything(data):
    Path("one").write_text("A dog runs.\n")
    for name, arguments in PROCESSES.items():
        command = [sys.executable, *arguments]
        timed(name, lambda c=command: subprocess.run(c, check=True, capture_output=True))

    import keras

    import keras_tfm as tfm

    translator = timed("Load `tiny`", lambda: tfm.load_translator(MODEL))
    timed("Its first `translate`", lambda: translator.translate("A dog runs."))
    timed("Save `tiny`", lambda: translator.save("tiny.keras"))
    tokenizer = translator.tokenizer
    base = timed(
        "Build `base`", lambda: tfm.Transformer.from_preset("base", tokenizer.vocabulary_size)
    )
    timed("Save `base`", lambda: tfm.Translator(base, tokenizer).save("base.keras"))
    timed("Load `base`", lambda: tfm.load_translator("base.keras"))
    if keras.backend.backend() == "tensorflow":  # No backend takes part in the rest.
        sources, targets = read_multi30k(data, "train")
        timed("Train a tokenizer on 58,000 lines", lambda: tfm.Tokenizer.train(sources + targets))
        sides = timed("Encode them", lambda: [tokenizer.encode(x) for x in (sources, targets)])
        timed("Pack 29,000 pairs", lambda: tfm.PackedPairs(*sides)[0])
        timed("Pack 3 million", lambda: tfm.PackedPairs(*(x * 104 for x in sides))[0])


def main(data):
    rows = {}
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory() as folder:
            lines = subprocess.check_output(
                [sys.executable, __file__, Path(data).resolve()],
                cwd=folder,
                env=os.environ | {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3"},
                text=True,
            )
        for line in lines.splitlines():
            name, seconds = line.split("\t")
            rows.setdefault(name, dict.fromkeys(BACKENDS, ""))[backend] = seconds
    print(f"\n### Other costs\n\n| Seconds | {' | '.join(BACKENDS)} |\n| --- | --- | --- | --- |")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    time_everything(sys.argv[1])
