"""What a decoder keeps between steps. No other file knows how it is laid out.

The hypotheses of a row are its queries. They share the encoder's keys and values, and one cache:
first the prompt's slots, then for each step a slot for each hypothesis. A bias shows a hypothesis
its own ancestors alone, so a beam never copies or reorders the cache.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_tfm.backend import Tensor, take_in_rows
from keras_tfm.backend.loops import write_at
from keras_tfm.kernels.masking import MASKED_SCORE, as_bias, clear_padding


class KeyValues(NamedTuple):
    """One attention's keys and values, laid out as their products read them."""

    keys: Tensor  # [batch, heads, width, slots]
    values: Tensor  # [batch, heads, slots, width]

    @classmethod
    def of(cls, keys: Tensor, values: Tensor) -> "KeyValues":
        """From the equation's K and V, which `read` gives back."""
        return cls(ops.swapaxes(keys, 2, 3), values)

    @classmethod
    def zeros(
        cls, batch: Tensor, heads: int, slots: Tensor, key_dim: int, value_dim: int, dtype: str
    ) -> "KeyValues":
        return cls(
            ops.zeros((batch, heads, key_dim, slots), dtype),
            ops.zeros((batch, heads, slots, value_dim), dtype),
        )

    def read(self) -> tuple[Tensor, Tensor]:
        return ops.swapaxes(self.keys, 2, 3), self.values

    def written(self, slot: Tensor, new: "KeyValues") -> "KeyValues":
        return KeyValues(
            write_at(self.keys, slot, new.keys, axis=3),
            write_at(self.values, slot, new.values, axis=2),
        )

    def grown(self, slots: Tensor) -> "KeyValues":
        return KeyValues(_extended(self.keys, slots, 3), _extended(self.values, slots, 2))


@dataclass
class OpenCache:
    """One attention's part of the cache, during one forward pass."""

    stored: KeyValues
    bias: Tensor | None = None  # hides what the queries may not see
    positions: Tensor | None = None  # of the queries
    slot: Tensor | None = None  # where new keys go; None begins the cache with them

    def add(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Stores the new keys and values, and returns all that there are."""
        new = KeyValues.of(keys, values)
        if self.slot is None:
            self.stored = new
            return keys, values
        self.stored = self.stored.written(self.slot, new)
        return self.stored.read()


class BlockCache(NamedTuple):
    """A loop cannot carry None, so what is absent is an empty tuple."""

    own: KeyValues
    encoder: KeyValues | tuple[()]


class Cache(NamedTuple):
    """The cache of a stack of blocks. Every tensor has a row for each row of the batch."""

    blocks: tuple[BlockCache, ...]
    ancestry: Tensor  # [batch, width, slots]: 0 at a hypothesis's own tokens, else MASKED_SCORE
    encoder_bias: Tensor = ()  # [batch, 1, 1, source length], if the source has padding
    prompt_positions: Tensor = ()  # [batch, prompt slots + 1]; the last is the first step's

    @classmethod
    def empty(
        cls,
        blocks: list[BlockCache],
        shape: tuple[Tensor, int, Tensor],
        real_source: Tensor | None,
    ) -> "Cache":
        """For `(batch, width, slots)`, with nothing to see but the encoder."""
        ancestry = ops.zeros(shape, "float32") + MASKED_SCORE
        if real_source is None:
            return cls(tuple(blocks), ancestry)

        def cleared(encoder: Any) -> KeyValues:
            return encoder._replace(values=clear_padding(encoder.values, real_source))

        # A bias cannot hide every key, so a row that is all padding must read zeros.
        blocks = [block._replace(encoder=cleared(block.encoder)) for block in blocks]
        return cls(tuple(blocks), ancestry, ops.expand_dims(as_bias(real_source), (1, 2)))

    @property
    def width(self) -> int:
        return self.ancestry.shape[1]

    @property
    def source_bias(self) -> Tensor | None:
        return self.encoder_bias if ops.is_tensor(self.encoder_bias) else None

    @property
    def _prompt_slots(self) -> Tensor:
        has_prompt = ops.is_tensor(self.prompt_positions)
        return ops.shape(self.prompt_positions)[1] - 1 if has_prompt else 0

    def after_prompt(self, real: Tensor, positions: Tensor) -> "Cache":
        """For blocks that hold a prompt, which all hypotheses see, and have no more room."""
        seen = ops.expand_dims(as_bias(real), 1) + ops.zeros((1, self.width, 1), "float32")
        return self._replace(ancestry=seen, prompt_positions=positions)

    def slot_of(self, step: Tensor) -> Tensor:
        """The first slot that a step writes."""
        return self._prompt_slots + step * self.width

    def positions_of(self, step: Tensor) -> Tensor:
        """`[batch or 1, 1]`."""
        has_prompt = ops.is_tensor(self.prompt_positions)
        return ops.reshape(self.prompt_positions[:, -1] + step if has_prompt else step, (-1, 1))

    def timeline(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """A step's position and each slot's, in a row without padding."""
        slots, prompt = ops.arange(ops.shape(self.ancestry)[2], dtype="int32"), self._prompt_slots
        return prompt + step, ops.minimum(slots, prompt + (slots - prompt) // self.width)

    def advanced(self, parents: Tensor, step: Tensor) -> "Cache":
        """Each hypothesis sees what its parent saw, and the slot that it writes in this step."""
        width, slots = self.width, self.ancestry.shape[2]
        slot = self.slot_of(step)
        if isinstance(slot, int) and slots is not None and slot >= slots:
            raise ValueError(f"The cache has no room for step {step}. Raise `max_length`.")
        inherited = self.ancestry if width == 1 else take_in_rows(self.ancestry, parents)
        own = ops.convert_to_tensor(np.where(np.eye(width), 0, MASKED_SCORE), "float32")
        own = ops.broadcast_to(own, (ops.shape(inherited)[0], width, width))
        return self._replace(ancestry=write_at(inherited, slot, own, axis=2))

    def with_room(self, steps: Tensor) -> "Cache":
        """The same cache, grown if need be to hold so many steps."""
        more = self.slot_of(steps) - ops.shape(self.ancestry)[2]
        if isinstance(more, int) and more <= 0:
            return self
        more = more if isinstance(more, int) else ops.maximum(more, 0)
        blocks = tuple(block._replace(own=block.own.grown(more)) for block in self.blocks)
        return self._replace(
            blocks=blocks, ancestry=_extended(self.ancestry, more, 2, MASKED_SCORE)
        )

    def as_tensors(self) -> dict[str, Tensor]:
        """One hypothesis's cache, for an app to hold: each `[layers, heads, slots, width]`."""
        own, encoder = zip(*self.blocks, strict=True)
        tensors = dict(zip(("keys", "values"), _stacked(own), strict=True))
        if encoder[0]:
            tensors["encoder_keys"], tensors["encoder_values"] = _stacked(encoder)
        return tensors | ({} if self.source_bias is None else {"encoder_bias": self.encoder_bias})

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], step: Tensor) -> "Cache":
        """The inverse of `as_tensors`, before a step."""
        own = _split(tensors["keys"], tensors["values"])
        encoder: list[Any] = [()] * len(own)
        if "encoder_keys" in tensors:
            encoder = _split(tensors["encoder_keys"], tensors["encoder_values"])
        earlier = ops.arange(tensors["keys"].shape[2], dtype="int32")[None, None] < step
        blocks = tuple(map(BlockCache, own, encoder))
        return cls(blocks, as_bias(earlier), tensors.get("encoder_bias", ()))


def with_room(state: Any, steps: Tensor) -> Any:
    """Any nested state, with room for so many steps in each `Cache` that it holds."""
    return keras.tree.traverse(
        lambda part: part.with_room(steps) if isinstance(part, Cache) else None, state
    )


def _extended(x: Tensor, more: Tensor, axis: int, value: float = 0) -> Tensor:
    new = ops.zeros([more if i == axis else size for i, size in enumerate(ops.shape(x))], x.dtype)
    return ops.concatenate([x, new + value if value else new], axis=axis)


def _stacked(layers: tuple[KeyValues, ...]) -> tuple[Tensor, Tensor]:
    return KeyValues(*(ops.concatenate(part) for part in zip(*layers, strict=True))).read()


def _split(keys: Tensor, values: Tensor) -> list[KeyValues]:
    return list(map(KeyValues, *(ops.split(x, keys.shape[0]) for x in KeyValues.of(keys, values))))
