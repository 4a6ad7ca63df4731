"""A decoder-only language model that samples with the key/value cache.

By default it learns from the Python language reference that ships with Python. `--text` takes
your own UTF-8 file, with one passage to a line.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import keras
import numpy as np

import keras_tfm as tfm

WIDTH, LENGTH = 96, 48

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path)
parser.add_argument("--prompt", default="The")
parser.add_argument("--epochs", type=int, default=8)
args = parser.parse_args()
keras.utils.set_random_seed(0)

raw = (
    args.text.read_text("utf-8").split("\n")
    if args.text
    else "\n\n".join(topics.values()).split("\n\n")
)
passages = np.random.permutation(sorted({text for text in raw if len(text) > 40}))
test, train = np.split(passages, [len(passages) // 10])
tokenizer = tfm.Tokenizer.train(train, vocabulary_size=1500)


def inputs_and_labels(texts):
    ids = [row[: LENGTH - 1] for row in tokenizer.encode(texts)]
    (_, shifted), labels = tfm.pad_pairs(ids, ids)
    return shifted, labels


table = keras.layers.ReversibleEmbedding(tokenizer.vocabulary_size, WIDTH)
position, norm = (
    tfm.SinusoidalPositionEmbedding(scale_inputs=True),
    keras.layers.LayerNormalization(),
)
blocks = [
    tfm.TransformerDecoderBlock(num_heads=4, dropout=0.1, normalize_first=True) for _ in range(2)
]
step = tfm.CachedDecoder(
    blocks,
    embed=lambda ids, positions: position(table(ids), positions=positions),
    project=lambda x: table(norm(x), reverse=True),
)
inputs = keras.Input((None,), dtype="int32")
x = step.embed(inputs, None)  # Padding follows the text, so the look-ahead mask hides it.
for block in blocks:
    x = block(x)
model = keras.Model(inputs, step.project(x))
model.compile(
    keras.optimizers.Adam(tfm.WarmupSchedule(5e-3, 100)),
    tfm.TokenLoss(),
    metrics=[tfm.Perplexity()],
)
(shifted, labels), held_out = inputs_and_labels(train), inputs_and_labels(test)
model.fit(shifted, labels, epochs=args.epochs, verbose=0)

counts = 1 + np.bincount(labels[labels > 0], minlength=tokenizer.vocabulary_size)
unigram = np.exp(-np.log(counts / counts.sum())[held_out[1][held_out[1] > 0]].mean())
print(
    f"Held-out perplexity {model.evaluate(*held_out, verbose=0)[1]:.0f}; "
    f"token counts alone give {unigram:.0f}."
)

prompted = tfm.with_prompt(step, np.array([tokenizer.encode(args.prompt)] * 3))
sample = tfm.Sample(draws=np.random.random((3, LENGTH)), temperature=0.8, top_p=0.9)
found = tfm.search(prompted, step.start(3, 1, LENGTH), sample, batch_size=3, max_length=LENGTH)
print(*tokenizer.decode(found.ids[:, 0]), sep="\n")
