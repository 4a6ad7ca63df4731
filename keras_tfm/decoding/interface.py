"""All that decoding and export know of a model."""

import functools
from typing import Any

import keras
import numpy as np

from keras_tfm.backend import Tensor
from keras_tfm.backend.specs import UNDECLARED
from keras_tfm.decoding.prompts import Prompt
from keras_tfm.ids import DEFAULT_IDS, SpecialIds
from keras_tfm.layers.cache import with_room

SOURCE_IDS = keras.KerasTensor((None, None), "int32", name="ids")


class Decodable:
    """A model that writes ids one at a time. `tfm.Generative` documents it, and is to subclass."""

    vocabulary_size: int
    special_ids: SpecialIds = DEFAULT_IDS
    source_spec: Any = SOURCE_IDS

    @functools.cached_property
    def target_vocabulary_size(self) -> int:
        return self.vocabulary_size

    @property
    def has_source(self) -> bool:
        return self.source_spec is not None

    @property
    def takes_padded_ids(self) -> bool:
        """Whether its input, be that a source or a prompt, is ids that padding does not change."""
        spec, *others = keras.tree.flatten(self.source_spec if self.has_source else SOURCE_IDS)
        if spec is UNDECLARED or others:
            return False
        return tuple(spec.shape[1:]) == (None,) and "int" in spec.dtype

    @property
    def steps_purely(self) -> bool:
        """Whether `step` is known to do the same operations whenever its shapes are the same."""
        return False

    def start(self, source: Any, prompt: Prompt | None, width: int) -> Any:
        """Encodes the source, reads the prompt, and gives the state of `width` hypotheses a row."""
        raise NotImplementedError(f"{type(self).__name__} must define `start`.")

    def step(
        self, tokens: Tensor, parents: Tensor, index: Tensor, state: Any
    ) -> tuple[Tensor, Any]:
        """The logits after `tokens`, and the next state: a step function for `tfm.search`."""
        raise NotImplementedError(f"{type(self).__name__} must define `step`.")

    def start_unpadded(self, source: Any, prompt: Prompt | None, width: int) -> Any:
        """`start` for a source that has no padding, where a model may spare itself the masks."""
        return self.start(source, prompt, width)

    def with_room(self, state: Any, steps: Tensor) -> Any:
        """The state, grown to hold so many steps. That of a `tfm.CachedDecoder` needs no help."""
        return with_room(state, steps)

    def frozen(self) -> "Decodable":
        """A model that decodes alike, and may be quicker at it for never being trained again."""
        return self

    def log_probability(self, source: Any, prompt_ids: Tensor | None, target_ids: Tensor) -> Tensor:
        """`[batch]`, for targets that are padded on the right."""
        raise NotImplementedError

    def score(self, inputs: Any, target_ids: Any, *, length_penalty: float) -> np.ndarray:
        raise NotImplementedError
