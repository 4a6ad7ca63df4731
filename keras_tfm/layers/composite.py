"""A base for layers that are made of other layers."""

from collections.abc import Iterator
from typing import Any

import keras

from keras_tfm.backend import Shape, to_numpy

Adaptations = dict[str, dict[str, Any]]


class Composite(keras.layers.Layer):
    """Keeps its config's record of which sublayers are quantized, frozen or have LoRA.

    Without that record a loaded layer would have plain kernels and refuse its saved weights.
    """

    def __init__(self, *, adaptations: Adaptations | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._saved_adaptations = tuple((adaptations or {}).items())
        self._sublayer_names: tuple[str, ...] = ()

    def add_sublayer(self, name: str, kind: type, *shapes: Shape, **arguments: Any) -> Any:
        """Builds a sublayer under this layer's dtype policy. Assign it to `self.<name>`."""
        layer = kind(name=name, dtype=self.dtype_policy, trainable=self.trainable, **arguments)
        layer.build(*shapes)
        prefix = f"{name}/"
        saved = {
            path: how for path, how in self._saved_adaptations if f"{path}/".startswith(prefix)
        }
        adapt([layer], saved)
        self._sublayer_names += (name,)
        return layer

    @property
    def sublayers(self) -> list[keras.layers.Layer]:
        return [getattr(self, name) for name in self._sublayer_names]

    def get_config(self) -> dict[str, Any]:
        adaptations = (
            adaptations_of(self.sublayers) if self.built else dict(self._saved_adaptations)
        )
        return super().get_config() | ({"adaptations": adaptations} if adaptations else {})


def leaves(layers: list[keras.layers.Layer]) -> Iterator[tuple[str, keras.layers.Layer]]:
    """Every layer with no sublayers, beside its path from `layers`."""
    for layer in layers:
        if isinstance(layer, Composite | keras.Model):
            children = layer.sublayers if isinstance(layer, Composite) else layer.layers
            yield from ((f"{layer.name}/{path}", leaf) for path, leaf in leaves(children))
        else:
            yield layer.name, layer


def adaptations_of(layers: list[keras.layers.Layer]) -> Adaptations:
    """How each leaf was changed after it was built, by path."""
    found = {}
    for path, leaf in leaves(layers):
        how: dict[str, Any] = {"quantize": leaf.quantization_mode} if leaf.quantization_mode else {}
        if getattr(leaf, "lora_enabled", False):
            how["lora"] = {"rank": leaf.lora_rank, "lora_alpha": leaf.lora_alpha}
        if leaf.weights and not leaf.trainable:
            how["frozen"] = True
        if how:
            found[path] = how
    return found


def add_lora(dense: keras.layers.Layer, rank: int, lora_alpha: float | None) -> None:
    """`dense.enable_lora`, in a form that can go on learning after its weights are loaded.

    Keras saves the merged kernel and loads both factors as zero, where neither has a gradient.
    """
    dense.enable_lora(rank, lora_alpha=lora_alpha)
    load = dense.load_own_variables

    def load_and_keep_one_factor(store: Any) -> None:
        factor = to_numpy(dense.lora_kernel_a.value)
        load(store)
        dense.lora_kernel_a.assign(factor)

    dense.load_own_variables = load_and_keep_one_factor


def adapt(layers: list[keras.layers.Layer], adaptations: Adaptations) -> None:
    """Repeats on fresh layers what `adaptations_of` recorded."""
    for path, leaf in leaves(layers):
        how = adaptations.get(path, {})
        if "quantize" in how:
            leaf.quantize(how["quantize"])
        if "lora" in how:
            add_lora(leaf, **how["lora"])
        if "frozen" in how:
            leaf.trainable = False
