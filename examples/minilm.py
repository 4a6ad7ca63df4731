"""sentence-transformers/all-MiniLM-L6-v2, built from keras-tfm's encoder blocks."""

import keras
import numpy as np
from checkpoints import Checkpoint
from keras import ops

import keras_tfm as tfm

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A dog runs on the beach.",
    "A puppy is running by the sea.",
    "Interest rates rose again in March.",
]


def build(checkpoint):
    """Padded ids to one vector a token."""
    config, weights = checkpoint.config, checkpoint.weights
    ids = keras.Input((None,), dtype="int32")
    words = weights["embeddings.word_embeddings.weight"]
    places = (
        weights["embeddings.position_embeddings.weight"]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    x = keras.layers.Embedding(*words.shape, weights=[words])(ids)
    x += keras.layers.Embedding(*places.shape, weights=[places])(
        ops.cumsum(ops.ones_like(ids), 1) - 1
    )
    norm = keras.layers.LayerNormalization(epsilon=config["layer_norm_eps"])
    x = norm(x)
    checkpoint.load(norm, "embeddings.LayerNorm")
    for index in range(config["num_hidden_layers"]):
        block = tfm.TransformerEncoderBlock(
            num_heads=config["num_attention_heads"],
            intermediate_dim=config["intermediate_size"],
            activation="gelu",
            layer_norm_epsilon=config["layer_norm_eps"],
        )
        x = block(x, padding_mask=ids > 0)
        prefix, projections = (
            f"encoder.layer.{index}",
            ["self.query", "self.key", "self.value", "output.dense"],
        )
        checkpoint.load_sublayer(
            block.self_attention,
            block.self_residual,
            f"{prefix}.attention",
            projections,
            "output.LayerNorm",
        )
        checkpoint.load_sublayer(
            block.feed_forward,
            block.feed_forward_residual,
            prefix,
            ["intermediate.dense", "output.dense"],
            "output.LayerNorm",
        )
    return keras.Model(ids, x)


def encode(checkpoint, sentences):
    checkpoint.tokenizer.enable_padding()
    return np.array([encoding.ids for encoding in checkpoint.tokenizer.encode_batch(sentences)])


if __name__ == "__main__":
    checkpoint = Checkpoint(NAME)
    ids = encode(checkpoint, SENTENCES)
    pooled = keras.layers.GlobalAveragePooling1D()(build(checkpoint)(ids), mask=ids > 0)
    first, *others = ops.convert_to_numpy(ops.normalize(pooled))
    for sentence, vector in zip(SENTENCES[1:], others, strict=True):
        print(f"{first @ vector:5.2f}  {SENTENCES[0]} / {sentence}")
