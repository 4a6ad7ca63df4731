"""Trains on a TPU, else on the GPUs, else on the CPU, with TensorFlow or with JAX.

The TPU branches follow the frameworks' documentation and have not been run; see docs/devices.md.
"""

import argparse
import contextlib
import os

import keras

import keras_tfm as tfm


def tensorflow_devices():
    import tensorflow as tf

    if address := os.environ.get("TPU_NAME"):  # "local" on a TPU VM
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(address)
        return "tpu", tf.distribute.TPUStrategy(resolver).scope()
    if tf.config.list_physical_devices("GPU"):
        return "gpu", tf.distribute.MirroredStrategy().scope()
    return "cpu", contextlib.nullcontext()


def jax_devices():
    import jax

    return jax.default_backend(), keras.distribution.DataParallel().scope()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a TSV or CSV file of sentence pairs")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

kind, scope = {"tensorflow": tensorflow_devices, "jax": jax_devices}[keras.backend.backend()]()
sources, targets = zip(*tfm.read_table(args.table), strict=True)
tokenizer = tfm.Tokenizer.train(sources + targets)
# Every batch has one shape, and 64 rows divide among the devices.
data = tfm.PackedPairs(tokenizer.encode(sources), tokenizer.encode(targets), rows=64)
with scope:
    dtype = "float32" if kind == "cpu" else "mixed_bfloat16"
    model = tfm.Transformer.from_preset("tiny", tokenizer.vocabulary_size, dtype=dtype)
    model.compile(keras.optimizers.Adam(tfm.WarmupSchedule(5e-3, 400)), tfm.TokenLoss(0.1))
    losses = model.fit(data, epochs=args.epochs).history["loss"]
print(f"Trained on the {kind.upper()} to a loss of {losses[-1]:.2f}.")
