"""Each layer alone, forward and backward, against Keras's and keras-nlp's."""

import statistics
import time

import keras
import keras_hub
import numpy as np

import keras_tfm as tfm

WIDTH, TOKENS = 256, 4096
BLOCK = {"num_heads": 4, "intermediate_dim": 1024}
LAYERS = {
    "MultiHeadAttention, causal": (
        (tfm.MultiHeadAttention, keras.layers.MultiHeadAttention),
        lambda kind, x, real: kind(4, 64)(x, x, value_mask=real, use_causal_mask=True),
    ),
    "Encoder block": (
        (tfm.TransformerEncoderBlock, keras_hub.layers.TransformerEncoder),
        lambda kind, x, real: kind(**BLOCK)(x, padding_mask=real),
    ),
    "Decoder block": (
        (tfm.TransformerDecoderBlock, keras_hub.layers.TransformerDecoder),
        lambda kind, x, real: kind(**BLOCK)(
            x, x, decoder_padding_mask=real, encoder_padding_mask=real
        ),
    ),
}


def stepper(kind, call, length, xla):
    x, real = keras.Input((length, WIDTH)), keras.Input((length,), dtype="bool")
    # A layer in front, so that the gradient of the input is needed too.
    model = keras.Model((x, real), call(kind, keras.layers.RMSNormalization()(x), real))
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=xla)
    data = np.random.rand(max(TOKENS // length, 1), length, WIDTH).astype("float32")
    mask = np.tile(np.arange(length) < 0.9 * length, (len(data), 1))

    def seconds():
        start = time.perf_counter()
        model.train_on_batch((data, mask), data)
        return time.perf_counter() - start

    seconds()
    return seconds


def main(lengths=(32, 256, 2048, 4096), rounds=3):
    modes = {"tensorflow": (False, True), "jax": (True,), "torch": (False,)}[
        keras.backend.backend()
    ]
    print(
        f"\n### Layers alone on {keras.backend.backend()}: how much faster we are\n\n| Length | "
        f"{' | '.join(map(str, lengths))} |"
    )
    print("| --- " * (len(lengths) + 1) + "|")
    for name, (kinds, call) in LAYERS.items():
        cells = []
        for length in lengths:
            sides = [[stepper(kind, call, length, xla) for xla in modes] for kind in kinds]
            times = np.array(
                [[min(run() for run in side) for side in sides] for _ in range(rounds)]
            )
            ratios = times[:, 1] / times[:, 0]
            cells.append(f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
