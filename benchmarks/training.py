"""Contestants in training: one model size, Adam, dropout 0.1, counting real target tokens."""

import functools
import itertools

import keras
import numpy as np
from harness import read_multi30k

import keras_tfm as tfm
from keras_tfm.backend.datasets import untuned_dataset
from keras_tfm.presets import PRESETS

VOCABULARY = 8000
DROPOUT = 0.1


@functools.cache
def encoded(data):
    sources, targets = read_multi30k(data, "train")
    tokenizer = tfm.Tokenizer.train(sources + targets, VOCABULARY)
    return tokenizer.encode(sources), tokenizer.encode(targets)


def spread(batches, count):
    """`count` batches from all over the epoch, or with None all of them."""
    count = count or len(batches)
    return [batches[int((i + 0.5) * len(batches) / count)] for i in range(count)]


def bucketed(data, batch_tokens, multiple):
    """Pairs sorted by length and padded to a multiple, in batches of one shape for each length."""

    def length(pair):
        return -(-(max(map(len, pair)) + 1) // multiple) * multiple

    batches = []
    for size, group in itertools.groupby(
        sorted(zip(*encoded(data), strict=True), key=length), length
    ):
        pairs, rows = list(group), batch_tokens // size
        for start in range(0, len(pairs) - rows + 1, rows):  # Short batches would slow the peer.
            (source, shifted), labels = tfm.pad_pairs(
                *zip(*pairs[start : start + rows], strict=True)
            )
            source, shifted, labels = (
                np.pad(x, [(0, 0), (0, size - x.shape[1])]) for x in (source, shifted, labels)
            )
            batches.append(((source, shifted), labels))
    return batches


class Batches(keras.utils.PyDataset):
    def __init__(self, batches):
        super().__init__()
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        return self.batches[index]


def fastest_feed(batches):
    """On TensorFlow, the same feed as ours."""
    if keras.backend.backend() != "tensorflow":
        return Batches(batches)

    import tensorflow as tf

    ids = tf.TensorSpec((None, None), tf.int32)
    return untuned_dataset(lambda: batches, ((ids, ids), ids), len(batches))


def fitting(model, batches, tokens, epochs, **options):
    """The first run is one epoch, and later ones are `epochs`."""
    counts = itertools.chain([1], itertools.repeat(epochs))

    def work():
        count = next(counts)
        model.fit(batches, epochs=count, shuffle=False, verbose=0, **options)
        return count * tokens

    return work


def real_tokens(batches):
    return sum(int((labels > 0).sum()) for _, labels in batches)


def pace(dtype):
    """A GPU's epochs are short, so it runs several; docs/devices.md asks for 16 steps at a time."""
    return (1, 1) if dtype == "float32" else (4, 16)


def ours(data, size, batch_tokens, batches, dtype):
    epochs, together = pace(dtype)
    packed = tfm.PackedPairs(*encoded(data), batch_tokens)
    model = tfm.Transformer.from_preset(size, VOCABULARY, dropout=DROPOUT, dtype=dtype)
    loss = tfm.TokenLoss(label_smoothing=0.1)
    model.compile(keras.optimizers.Adam(1e-4), loss, steps_per_execution=together)
    tokens = real_tokens(packed[i] for i in range(batches or len(packed)))
    return fitting(model, packed, tokens, epochs, steps_per_epoch=batches)


def keras_nlp_model(size, vocabulary_size):
    import keras_hub

    sizes = PRESETS[size]
    options = {name: sizes[name] for name in ("num_heads", "intermediate_dim")}
    options |= {"dropout": DROPOUT, "normalize_first": sizes.get("normalize_first", True)}
    table = keras_hub.layers.ReversibleEmbedding(
        vocabulary_size,
        sizes["hidden_dim"],
        embeddings_initializer=keras.initializers.RandomNormal(stddev=sizes["hidden_dim"] ** -0.5),
    )
    last_norm = (
        keras.layers.LayerNormalization if options["normalize_first"] else keras.layers.Identity
    )

    def embed(ids):
        x = table(ids) * sizes["hidden_dim"] ** 0.5
        return keras.layers.Dropout(DROPOUT)(x + keras_hub.layers.SinePositionEncoding()(x))

    source, target = (keras.Input((None,), dtype="int32") for _ in range(2))
    x, y, real = embed(source), embed(target), keras.ops.not_equal(source, 0)
    for _ in range(sizes["num_layers"]):
        x = keras_hub.layers.TransformerEncoder(**options)(x, padding_mask=real)
    x = last_norm()(x)
    for _ in range(sizes["num_layers"]):
        y = keras_hub.layers.TransformerDecoder(**options)(y, x, encoder_padding_mask=real)
    return keras.Model((source, target), table(last_norm()(y), reverse=True))


def keras_nlp(data, size, batch_tokens, batches, dtype, xla):
    keras.config.set_dtype_policy(dtype)
    model = keras_nlp_model(size, VOCABULARY)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
    epochs, together = pace(dtype)
    model.compile(keras.optimizers.Adam(1e-4), loss, jit_compile=xla, steps_per_execution=together)
    # XLA compiles each shape, so it gets coarser buckets.
    chosen = spread(bucketed(data, batch_tokens, 8 if xla else 1), batches)
    return fitting(model, fastest_feed(chosen), real_tokens(chosen), epochs)


def torch_transformer(data, size, batch_tokens, batches, dtype, compiled):
    import torch
    from torch import nn

    sizes, device = PRESETS[size], "cuda" if torch.cuda.is_available() else "cpu"
    width, depth = sizes["hidden_dim"], sizes["num_layers"]
    table = nn.Embedding(VOCABULARY, width)
    nn.init.normal_(table.weight, std=width**-0.5)
    core = nn.Transformer(
        *(width, sizes["num_heads"], depth, depth, sizes["intermediate_dim"], DROPOUT),
        batch_first=True,
        norm_first=sizes.get("normalize_first", True),
    )
    parameters = nn.ModuleList([table, core]).to(device).parameters()
    optimizer = torch.optim.Adam(parameters, 1e-4, fused=True)
    positions = tfm.SinusoidalPositionEmbedding()(np.zeros((1, 128, width), "float32"))[0].to(
        device
    )

    def loss_of(source, target, labels):
        x, y = (
            nn.functional.dropout(table(ids) * width**0.5 + positions[: ids.shape[1]], DROPOUT)
            for ids in (source, target)
        )
        causal = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool, device=device).triu(
            1
        )
        padding = {"src_key_padding_mask": source == 0, "memory_key_padding_mask": source == 0}
        logits = core(x, y, tgt_mask=causal, tgt_is_causal=True, **padding) @ table.weight.T
        return nn.functional.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), ignore_index=0, label_smoothing=0.1
        )

    step = torch.compile(loss_of, dynamic=True) if compiled else loss_of
    chosen = spread(bucketed(data, batch_tokens, 1), batches)
    tensors = [
        [torch.tensor(x, device=device).long() for x in (*inputs, y)] for inputs, y in chosen
    ]

    def work():
        for batch in tensors:
            with torch.autocast(device, torch.bfloat16, enabled=dtype != "float32"):
                loss = step(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        return real_tokens(chosen)

    return work


def matrix_products(size, dtype):
    """Tokens a second if a step were only its weights' products, at a large product's speed."""
    weights = tfm.Transformer.from_preset(size, VOCABULARY).count_params()
    side, repeats = (2048, 10) if dtype == "float32" else (8192, 200)
    x = keras.random.normal((side, side), dtype=dtype.removeprefix("mixed_"))

    def work():
        for _ in range(repeats):
            product = keras.ops.matmul(x, x)
        float(product[0, 0])
        return repeats * 2 * side**3 / (6 * weights)

    return work
