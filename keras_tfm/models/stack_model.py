"""What `Transformer`, `EncoderDecoder` and `LanguageModel` share: all but their inputs."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from keras_tfm.backend import Tensor, is_for_interpreter
from keras_tfm.backend.checks import check_tensors
from keras_tfm.backend.forks import check_not_forked
from keras_tfm.decoding.cached_decoder import CachedDecoder
from keras_tfm.decoding.driver import batch_size
from keras_tfm.decoding.prompts import Prompt, right_aligned
from keras_tfm.files import FORMAT_VERSION, check_format_version
from keras_tfm.ids import as_array, real_decoder_inputs
from keras_tfm.kernels.masking import finite_and_unread_padding
from keras_tfm.layers.cache import Cache
from keras_tfm.layers.composite import adapt, adaptations_of
from keras_tfm.layers.lora import enable_lora
from keras_tfm.models.folding import fold
from keras_tfm.models.generative import Generative
from keras_tfm.models.stacks import ModelOptions, Stack
from keras_tfm.presets import PRESETS, check_preset
from keras_tfm.training.token_training import TokenTraining

_WIDEST_FOLDED = 256


class Memory(NamedTuple):
    """An encoder's output. A mask that is None leaves the sequence's Keras mask in force."""

    sequence: Tensor | None = None
    mask: Tensor | None = None


def options_of(keywords: dict[str, Any]) -> ModelOptions:
    check_not_forked()
    return ModelOptions(**keywords | {"dtype": keras.dtype_policies.get(keywords.get("dtype"))})


class StackModel(TokenTraining, Generative):
    """A model that ends in our decoder."""

    def __init__(self, options: ModelOptions, decoder: Stack, **graph: Any) -> None:
        super().__init__(name=options.name, **graph)
        self.trainable = options.trainable
        self.dtype_policy = options.dtype
        self.input_spec = None  # Packed rows have more inputs than the graph.
        self.special_ids = options.special_ids
        self.vocabulary_size = self.target_vocabulary_size = decoder.table.vocabulary_size
        self._options, self._decoder = options, decoder

    @classmethod
    def from_preset(cls, preset: str, *arguments: Any, **overrides: Any) -> Self:
        """The paper's "base" or "big" sizes, or the pre-norm "quick", "tiny" or "small".

        >>> tfm.Transformer.from_preset("tiny", 8000).count_params()
        2349568
        """
        check_preset("preset", preset)
        return cls(*arguments, **PRESETS[preset] | overrides)

    def _remember(self, source: Any) -> Memory:
        return Memory()

    @property
    def decoder_step(self) -> CachedDecoder:
        """The decoder as a step function for `tfm.search`."""
        stack = self._decoder
        bias = None if stack.bias is None else stack.bias.between
        return CachedDecoder(stack.blocks, stack.embed, stack.logits, bias)

    def start(self, source: Any, prompt: Prompt | None, width: int) -> Cache:
        is_lean = is_for_interpreter() and self.takes_padded_ids and self._is_plain
        with finite_and_unread_padding() if is_lean else contextlib.nullcontext():
            return self._start_from(self._remember(source), prompt, width)

    def _start_from(self, memory: Memory, prompt: Prompt | None, width: int) -> Cache:
        return self.decoder_step.start(batch_size(memory, prompt), width, 1, *memory, prompt)

    @property
    def steps_purely(self) -> bool:
        return self._is_plain

    def step(
        self, tokens: Tensor, parents: Tensor, index: Tensor, state: Cache
    ) -> tuple[Tensor, Cache]:
        return self.decoder_step(tokens, parents, index, state)

    def log_probability(self, source: Any, prompt_ids: Tensor | None, target_ids: Tensor) -> Tensor:
        """In one pass, and without the cache, so that it can be the check of a search."""
        pad, start, _ = self.special_ids
        if prompt_ids is None:
            prompt_ids = ops.zeros_like(target_ids[:, :1]) + start
        else:
            real = real_decoder_inputs(prompt_ids, self.special_ids)
            prompt_ids = right_aligned(prompt_ids, real, pad)
        ids = ops.concatenate([prompt_ids, target_ids[:, :-1]], axis=1)
        sequence, mask = self._remember(source)
        x = self._decoder(ids, sequence, encoder_padding_mask=mask)
        logits = ops.cast(self._decoder.logits(x[:, -target_ids.shape[1] :]), "float32")
        chosen = ops.take_along_axis(ops.log_softmax(logits), ops.expand_dims(target_ids, -1), -1)
        return ops.sum(ops.where(ops.equal(target_ids, pad), 0, chosen[:, :, 0]), axis=1)

    def enable_lora(self, rank: int, alpha: float | None = None) -> None:
        """`tfm.enable_lora` on this model."""
        enable_lora(self, rank, alpha)

    def copy(self, **changes: Any) -> Self:
        """An uncompiled copy with the same weights, and perhaps another `dtype` or `dropout`."""
        twin = self.from_config(self._settings() | changes)
        twin.set_weights(self.get_weights())
        return twin

    @property
    def stacks(self) -> dict[str, Stack]:
        """The layers of the "decoder", and of any "encoder" of ours."""
        return {"decoder": self._decoder}

    def frozen(self, **shared: Any) -> Self:
        # A wide model spends its time in products, and a subclass may use its layers otherwise.
        has_lora = any("lora" in how for how in adaptations_of(self._own_layers()).values())
        if has_lora or self._options.hidden_dim > _WIDEST_FOLDED or not self._is_plain:
            return self
        twin = StackModel.copy(self, dtype="float32", **shared)
        for stack in twin.stacks.values():
            fold(stack)
        return twin

    def get_config(self) -> dict[str, Any]:
        activation = keras.activations.get(self._options.activation)
        return self._settings() | {"activation": keras.activations.serialize(activation)}

    def _settings(self) -> dict[str, Any]:
        return vars(self._options) | {
            "vocabulary_size": self.vocabulary_size,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "adaptations": adaptations_of(self._own_layers()),
            "format_version": FORMAT_VERSION,
        }

    def _own_layers(self) -> list[keras.layers.Layer]:
        """Those that the constructor makes, and that no config of their own describes."""
        return self.layers

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        check_format_version(config.pop("format_version"))
        adaptations = config.pop("adaptations")
        model = cls(**config)
        adapt(model._own_layers(), adaptations)
        return model


def unpack_ids(inputs: Any, names: tuple[str, ...], needed: int) -> list[Tensor | None]:
    """`[batch, length]` inputs in the order of `names`. All past `needed` are for packed rows."""
    if isinstance(inputs, Mapping) and set(names[:needed]) <= set(inputs) <= set(names):
        inputs = [inputs.get(name) for name in names]
    if not isinstance(inputs, list | tuple) or len(inputs) not in (needed, len(names)):
        got = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
        got = f"{len(inputs)} inputs" if isinstance(inputs, list | tuple) else got
        raise ValueError(
            f"Expected the inputs {names[:needed]}, and for packed rows also "
            f"{names[needed:]}; got {got}."
        )
    inputs = [*inputs, *[None] * (len(names) - len(inputs))]
    inputs = [as_array(x) if isinstance(x, list) else x for x in inputs]
    check_tensors(inputs)
    if len({x is None for x in inputs[needed:]}) > 1:
        raise ValueError(f"Packed rows need all of {names[needed:]}; got only some.")
    for name, x in zip(names, inputs, strict=True):
        if x is not None and len(x.shape) != 2:
            raise ValueError(f"`{name}` must have shape [batch, length]; got {tuple(x.shape)}.")
    return inputs


def as_int32(inputs: list[Tensor | None]) -> list[Tensor | None]:
    return [None if x is None else ops.cast(x, "int32") for x in inputs]
