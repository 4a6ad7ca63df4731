"""The encoder's and the decoder's stacks of the paper's Figure 1, and the options for them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras

from keras_tfm.backend import Tensor
from keras_tfm.checks import check_count
from keras_tfm.ids import DEFAULT_IDS, SpecialIds
from keras_tfm.kernels.dropout import HashDropout
from keras_tfm.kernels.norms import NORMALIZATIONS
from keras_tfm.layers.blocks import TransformerDecoderBlock, TransformerEncoderBlock
from keras_tfm.layers.embedding import StartMask, TokenEmbedding
from keras_tfm.layers.positions import SinusoidalPositionEmbedding
from keras_tfm.layers.relative import RelativePositionBias

_BLOCK_OPTIONS = ("num_heads", "intermediate_dim", "dropout", "activation", "attention")
_BLOCK_VARIANTS = ("normalize_first", "normalization", "layer_norm_epsilon", "gated", "use_bias")
_POSITIONS = "interleaved", "halves", "relative"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The keyword arguments of all three models. `Transformer` documents them."""

    hidden_dim: int = 512
    num_layers: int = 6
    num_decoder_layers: int | None = None
    num_heads: int = 8
    intermediate_dim: int | None = None
    dropout: float = 0.1
    activation: str | Callable[[Tensor], Tensor] = "relu"
    normalize_first: bool = True
    normalization: str = "layer"
    layer_norm_epsilon: float = 1e-5
    gated: bool = False
    use_bias: bool = True
    attention: dict[str, Any] | None = None
    positions: str = _POSITIONS[0]
    relative_buckets: int = 32
    relative_max_distance: int = 128
    scale_embeddings: bool = True
    tie_embeddings: bool = True
    logit_bias: bool = False
    pad_id: int = DEFAULT_IDS.pad
    start_id: int = DEFAULT_IDS.start
    end_id: int = DEFAULT_IDS.end
    dtype: Any = None
    name: str | None = None
    trainable: bool = True

    def __post_init__(self) -> None:
        check_count("hidden_dim", self.hidden_dim)
        check_count("num_layers", self.num_layers)
        if self.num_decoder_layers is not None:
            check_count("num_decoder_layers", self.num_decoder_layers)
        if self.positions not in _POSITIONS:
            raise ValueError(f"`positions` must be one of {_POSITIONS}; got {self.positions!r}.")

    @property
    def special_ids(self) -> SpecialIds:
        return SpecialIds(self.pad_id, self.start_id, self.end_id)

    def source_embedding(self, size: int) -> TokenEmbedding:
        return self._embedding("source_embedding", "vocabulary_size", size, [self.pad_id])

    def target_embedding(self, size: int, prefix: str = "") -> TokenEmbedding:
        names = f"{prefix}embedding", f"{prefix}vocabulary_size"
        output: dict[str, Any] = {"tied": self.tie_embeddings, "logit_bias": self.logit_bias}
        return self._embedding(*names, size, [*self.special_ids], **output)

    def _embedding(
        self, name: str, size_name: str, size: int, special: list[int], **output: Any
    ) -> TokenEmbedding:
        check_count(size_name, size)
        if min(special) < 0 or max(special) >= size or self.pad_id == self.end_id:
            raise ValueError(
                f"The special ids must lie in the vocabulary of {size}, and padding must "
                f"differ from the end; got {self.special_ids}."
            )
        if self.scale_embeddings and self.positions == "relative":  # or else the sinusoids do it
            output["scale"] = self.hidden_dim**0.5
        return TokenEmbedding(
            size, self.hidden_dim, self.pad_id, name=name, dtype=self.dtype, **output
        )

    def encoder(self, table: TokenEmbedding) -> "Stack":
        return Stack("encoder", TransformerEncoderBlock, self.num_layers, table, self)

    def decoder(self, table: TokenEmbedding) -> "Stack":
        depth = self.num_decoder_layers or self.num_layers
        return Stack("decoder", TransformerDecoderBlock, depth, table, self)


class Stack:
    """Embeddings, positions, N blocks and a last norm. Training and decoding both call these."""

    def __init__(
        self, name: str, block: type, depth: int, table: TokenEmbedding, options: ModelOptions
    ) -> None:
        def named(part: object) -> dict[str, Any]:
            return {"name": f"{name}_{part}", "dtype": options.dtype}

        sizes = {key: getattr(options, key) for key in (*_BLOCK_OPTIONS, *_BLOCK_VARIANTS)}
        self.table = table
        is_decoder = block is TransformerDecoderBlock
        self.start_mask = self.position = self.bias = None
        self.centring: keras.layers.Layer | None = None  # for `folding`
        if is_decoder and options.start_id == options.pad_id:
            self.start_mask = StartMask(options.pad_id, **named("start"))
        if options.positions == "relative":
            self.bias = RelativePositionBias(
                options.num_heads,
                buckets=options.relative_buckets,
                max_distance=options.relative_max_distance,
                causal=is_decoder,
                **named("bias"),
            )
        else:
            self.position = SinusoidalPositionEmbedding(
                scale_inputs=options.scale_embeddings,
                interleave=options.positions == "interleaved",
                **named("position"),
            )
        self.dropout = HashDropout(options.dropout, **named("dropout"))
        self.blocks = [block(**sizes, **named(number)) for number in range(depth)]
        kind = NORMALIZATIONS[options.normalization]
        epsilon = options.layer_norm_epsilon
        self.norm = kind(epsilon=epsilon, **named("norm")) if options.normalize_first else None

    @property
    def layers(self) -> list[keras.layers.Layer]:
        entry = self.table, self.start_mask, self.position, self.bias, self.dropout
        return [layer for layer in (*entry, *self.blocks, self.norm) if layer is not None]

    def __call__(
        self,
        ids: Tensor,
        *memory: Tensor,
        positions: Tensor | None = None,
        padded: bool = True,
        training: bool | None = None,
        **block_arguments: Any,
    ) -> Tensor:
        """The last block's output. `padded=False` promises no padding, and saves the masks.

        `training` must be handed on: JAX's `fit` runs a model's `call` outside Keras's context.
        """
        x = self.embed(ids, positions, padded, training)
        if self.bias is not None:
            block_arguments["attention_bias"] = self.bias(ids)
        for block in self.blocks:
            x = block(x, *memory, training=training, **block_arguments)
        return x

    def embed(
        self,
        ids: Tensor,
        positions: Tensor | None = None,
        padded: bool = False,
        training: bool | None = False,
    ) -> Tensor:
        vectors = self.table(ids) if padded else self.table.call(ids)  # which attaches no mask
        if padded and self.start_mask is not None:
            vectors = self.start_mask([vectors, ids])
        if self.position is not None:
            vectors = self.position(vectors, positions=positions)
        if self.centring is not None:
            vectors = self.centring(vectors)
        return self.dropout(vectors, training=training)

    def normalized(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm(x)

    def logits(self, x: Tensor) -> Tensor:
        return self.table(self.normalized(x), reverse=True)
