"""A stack of decoder blocks as a step function for the search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from keras import ops

from keras_tfm.backend import Tensor
from keras_tfm.backend.checks import check_sequence_shape, check_tensors
from keras_tfm.backend.loops import while_loop, write_at
from keras_tfm.checks import check_count
from keras_tfm.decoding.prompts import Prompt, right_aligned
from keras_tfm.kernels.masking import clear_padding
from keras_tfm.layers.blocks import TransformerDecoderBlock
from keras_tfm.layers.cache import Cache
from keras_tfm.layers.masks import keras_mask_of, padding_of, positions_after_padding


@dataclass(frozen=True)
class CachedDecoder:
    """A step function for `tfm.search` that runs decoder blocks with a key/value cache.

    Args:
        blocks: Built `TransformerDecoderBlock`s, in order.
        embed: `embed(tokens, positions)` gives the first block's input. In a step, `tokens`
            is `[batch, width]` and `positions` is `[batch or 1, 1]`. For a prompt, both are
            `[batch, length]`.
        project: Turns the last block's output into logits.
        attention_bias: `attention_bias(query_position, key_positions)` gives the self-attention's
            bias, `[heads or 1, keys]`, for a scalar and a vector of positions.

    >>> table = keras.layers.ReversibleEmbedding(20, 8)
    >>> position = tfm.SinusoidalPositionEmbedding()
    >>> block = tfm.TransformerDecoderBlock(num_heads=2)
    >>> _ = block(position(table(np.array([[2]]))))
    >>> step = tfm.CachedDecoder(
    ...     [block],
    ...     embed=lambda tokens, positions: position(table(tokens), positions=positions),
    ...     project=lambda x: table(x, reverse=True),
    ... )
    >>> state = step.start(batch_size=1, width=3, max_length=5)
    >>> tuple(tfm.search(step, state, tfm.Beam(3), batch_size=1, max_length=5).ids.shape)
    (1, 3, 5)
    """

    blocks: Sequence[TransformerDecoderBlock]
    embed: Callable[[Tensor, Tensor], Tensor]
    project: Callable[[Tensor], Tensor]
    attention_bias: Callable[[Tensor, Tensor], Tensor] | None = None

    def start(
        self,
        batch_size: Tensor,
        width: int,
        max_length: Tensor = 1,
        encoder_sequence: Tensor | None = None,
        encoder_padding_mask: Tensor | None = None,
        prompt: Prompt | None = None,
    ) -> Cache:
        """The state before the first step, for `width` hypotheses a row.

        Args:
            max_length: The steps to make room for. `tfm.search` and `generate` add more.
            encoder_padding_mask: Combines with the Keras mask of `encoder_sequence`.
            prompt: What `Generative.start` was given. It is read in one pass.
        """
        if not all(block.built for block in self.blocks):
            raise ValueError("The blocks have no weights yet. Call them, or their model, once.")
        slots, real = max_length * width, None
        if encoder_sequence is not None:
            check_tensors(encoder_sequence, encoder_padding_mask)
            real = padding_of(
                encoder_sequence,
                encoder_padding_mask=encoder_padding_mask,
                mask=keras_mask_of(encoder_sequence),
            )
            encoder_sequence = clear_padding(encoder_sequence, real)
        blocks = [block.start_cache(batch_size, slots, encoder_sequence) for block in self.blocks]
        cache = Cache.empty(blocks, (batch_size, width, slots), real)
        return cache if prompt is None else self._read(prompt, cache).with_room(max_length)

    def __call__(
        self, tokens: Tensor, parents: Tensor, index: Tensor, state: Cache
    ) -> tuple[Tensor, Cache]:
        cache = state.advanced(parents, index)
        bias = ops.expand_dims(cache.ancestry, 1)
        if self.attention_bias is not None:
            extra = self.attention_bias(*cache.timeline(index))
            bias = bias + ops.expand_dims(ops.cast(extra, "float32"), (0, 2))
        x, cache = self._forward(
            tokens, cache, cache.positions_of(index), slot=cache.slot_of(index), own_bias=bias
        )
        return self.project(x), cache

    def unroll(
        self,
        history: Tensor,
        steps: int,
        encoder_sequence: Tensor | None = None,
        encoder_padding_mask: Tensor | None = None,
    ) -> Tensor:
        """Continues `[batch, length, features]` of values by `[batch, steps, features]`.

        The history is read in one pass, under its Keras mask if it has one. From there on, what
        `project` gives is the next input of `embed`.
        """
        check_count("steps", steps)
        check_tensors(history)
        history = ops.convert_to_tensor(history)
        check_sequence_shape("history", history.shape)
        real = keras_mask_of(history)
        real = ops.ones(ops.shape(history)[:2], "bool") if real is None else real
        mask = right_aligned(ops.cast(real, "int32"), real, 0) > 0
        values = right_aligned(ops.cast(clear_padding(history, real), "float32"), real, 0)
        batch, _, features = ops.shape(values)
        prompt = Prompt(values[:, :-1], mask[:, :-1])
        cache = self.start(batch, 1, steps, encoder_sequence, encoder_padding_mask, prompt)

        def advance(index: Tensor, value: Tensor, future: Tensor, cache: Cache) -> tuple[Any, ...]:
            value, cache = self(value, None, index, cache)
            value = ops.cast(value, "float32")
            return index + 1, value, write_at(future, index, value, axis=1), cache

        first, future = ops.convert_to_tensor(0, "int32"), ops.zeros((batch, steps, features))
        start = first, values[:, -1, None], future, cache
        return while_loop(lambda index, *_: index < steps, advance, start)[2]

    def _read(self, prompt: Prompt, cache: Cache) -> Cache:
        positions = positions_after_padding(prompt.mask, extra=1)
        bias = None
        if (bias_of := self.attention_bias) is not None:
            line = ops.arange(ops.shape(prompt.mask)[1], dtype="int32")
            bias = ops.swapaxes(ops.map(lambda query: bias_of(query, line), line), 0, 1)[None]
        _, cache = self._forward(
            prompt.inputs,
            cache,
            positions[:, :-1],
            slot=None,
            own_bias=bias,
            padding_mask=prompt.mask,
        )
        return cache.after_prompt(prompt.mask, positions)

    def _forward(
        self, tokens: Tensor, cache: Cache, positions: Tensor, **arguments: Any
    ) -> tuple[Tensor, Cache]:
        x = self.embed(tokens, positions)
        parts = []
        for block, part in zip(self.blocks, cache.blocks, strict=True):
            x, part = block.step(
                x, part, positions=positions, encoder_bias=cache.source_bias, **arguments
            )
            parts.append(part)
        return x, cache._replace(blocks=tuple(parts))
