"""What our models change about `compile`, `fit` and `save`. The loops stay Keras's."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops

from keras_tfm import backend
from keras_tfm.backend import Tensor
from keras_tfm.backend.checks import ChecksTensors, check_tensors
from keras_tfm.backend.datasets import for_fit
from keras_tfm.files import PathLike, check_not_h5
from keras_tfm.ids import SpecialIds, check_ids
from keras_tfm.training.accumulation import Accumulated
from keras_tfm.training.lean_loss import Logits
from keras_tfm.training.loss import (
    DistillationLoss,
    RDropLoss,
    SampledTokenLoss,
    TokenLoss,
    checked_labels,
    in_place_of_predictions,
    token_weights,
)
from keras_tfm.training.objectives import check_objectives
from keras_tfm.training.packed_rows import PackedRows

# Keras turns every `Model` among a functional model's bases into a functional one, so a base that
# other models share must not be one.
if TYPE_CHECKING:
    from keras import Model as _Model
else:
    _Model = object

_MOST_IDS_HELD = 12_000  # Up to here, holding the logits is faster than computing them twice.


@dataclasses.dataclass
class _Step:
    """One step of `fit` or `evaluate`. If it `defers` the logits, the loss reads `states`."""

    model: "TokenTraining"
    defers: bool
    samples: int
    states: Tensor = None


_step: contextvars.ContextVar[_Step | None] = contextvars.ContextVar("step", default=None)


class TokenTraining(ChecksTensors, _Model):
    """Logs the loss as a mean over real tokens, and checks ids before compiled code sees them."""

    vocabulary_size: int
    target_vocabulary_size: int
    special_ids: SpecialIds
    _decoder: Any  # a `Stack`, which lies above this package

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.token_mean = keras.metrics.Mean(name="token_mean", dtype="float32")
        self._has_metrics = False

    def unpack_inputs(self, inputs: Any) -> list[Any]:
        """The checked inputs, in order, with None for those that padded rows lack."""
        raise NotImplementedError

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`, for a loss and metrics that take logits and know the padding id."""
        check_objectives(
            self.special_ids.pad, loss, kwargs.get("metrics"), kwargs.get("weighted_metrics")
        )
        self._compile(optimizer=optimizer, loss=loss, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # The backend and device that load may not be the ones that saved. A wrong loss must not
        # keep a file from opening, so `compute_loss` is the one to refuse it.
        self._compile(**keras.saving.deserialize_keras_object(config) | {"jit_compile": "auto"})
        self.optimizer.build(self.trainable_variables)

    def _compile(self, **arguments: Any) -> None:
        self._has_metrics = bool(arguments.get("metrics") or arguments.get("weighted_metrics"))
        super().compile(**arguments)

    def train_step(self, *arguments: Any) -> Any:
        *state, batch = arguments  # JAX's step takes the variables first.
        with self._stepping(training=True):
            twice = isinstance(self.loss, RDropLoss)
            return super().train_step(*state, _twice(batch) if twice else batch)

    def test_step(self, *arguments: Any) -> Any:
        with self._stepping(training=False):
            return super().test_step(*arguments)

    @contextlib.contextmanager
    def _stepping(self, training: bool) -> Iterator[None]:
        size, loss = self.target_vocabulary_size, self.loss
        samples = loss.samples if training and type(loss) is SampledTokenLoss else size
        # A subclass of the model or of the loss may want the logits themselves.
        defers = (
            self._is_plain
            and type(loss) in (TokenLoss, SampledTokenLoss)
            and (samples < size or size > _MOST_IDS_HELD)
            and not self._decoder.table.table.quantization_mode
        )
        token = _step.set(_Step(self, defers, samples))
        try:
            yield
        finally:
            _step.reset(token)

    @property
    def _is_plain(self) -> bool:
        """Whether it is one of our models, and not a user's subclass."""
        return type(self).__module__.startswith("keras_tfm.")

    def _own_step(self) -> "_Step | None":
        step = _step.get()
        return step if step and step.model is self else None

    def _predictions(self, x: Tensor) -> Tensor:
        """The logits of the last block's output, unless this is a step that needs none."""
        states, step = self._decoder.normalized(x), self._own_step()
        if step and step.defers:
            step.states = states
            if not self._has_metrics:
                return states
        return self._decoder.table(states, reverse=True)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        check_objectives(self.special_ids.pad, self.loss)
        if y is None:
            raise ValueError("There are no labels. `tfm.pad_targets` makes them with the inputs.")
        drops_twice = training and isinstance(self.loss, RDropLoss)
        step = self._own_step()
        if drops_twice and not step:  # in a user's own loop
            x, y, sample_weight = _twice((x, y, sample_weight))
            y_pred = self(x, training=True)
        scope: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if step and step.defers:
            logits = Logits(step.states, *self._decoder.table.output_weights())
            scope = in_place_of_predictions(logits, step.samples)
        with scope:
            loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if drops_twice:
            loss = loss + self.loss.disagreement(y, y_pred, sample_weight)
        if training and isinstance(self.loss, DistillationLoss):
            loss = loss + self.loss.imitation(x, y, y_pred, sample_weight)
        one_hot = len(y.shape) == 3 and y.shape[-1] != 1
        labels = ops.argmax(y, axis=-1) if one_hot else checked_labels(y, y_pred)
        tokens = ops.sum(token_weights(labels, self.special_ids.pad))
        self.token_mean.update_state(backend.sum_over_replicas(ops.stop_gradient(loss)), tokens)
        return loss

    def get_metrics_result(self) -> dict[str, Tensor]:
        results = super().get_metrics_result()
        # Keras's own figure weights each batch by its rows.
        results["loss"] = results.pop("token_mean")
        return results

    def fit(
        self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any
    ) -> keras.callbacks.History:
        self._check_data(x, y)
        for callback in keras.tree.flatten(kwargs.get("callbacks")):
            saves = isinstance(callback, keras.callbacks.ModelCheckpoint)
            if saves and not callback.save_weights_only:
                check_not_h5(callback.filepath)  # now, and not after the first epoch
        if isinstance(x, Accumulated | PackedRows):
            kwargs["shuffle"] = False  # Their order matters, and they shuffle themselves.
        if getattr(x, "has_one_shape", False):
            x = for_fit(x)
        if self.compiled and not self.optimizer.built and all(x.built for x in self.layers):
            # Variables that are made inside TensorFlow's trace cost a second trace.
            with backend.strategy_scope(self):
                self.optimizer.build(self.trainable_variables)
        return super().fit(x, y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_data(x, y)
        return super().evaluate(x, y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._check_data(x)
        return super().predict(x, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_data(x, y)
        return super().train_on_batch(x, y, *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_data(x, y)
        return super().test_on_batch(x, y, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        self._check_data(x)
        return super().predict_on_batch(x)

    def save(self, filepath: PathLike, *args: Any, **kwargs: Any) -> None:
        check_not_h5(filepath)
        super().save(filepath, *args, **kwargs)

    def _check_data(self, x: Any, y: Any = None) -> None:
        """Datasets and generators cannot be read ahead; there a bad id gives a NaN loss."""
        check_tensors(getattr(x, "element_spec", ()))
        x = x.batches if isinstance(x, Accumulated) and isinstance(x.batches, PackedRows) else x
        if isinstance(x, PackedRows):
            if x.special_ids != self.special_ids:
                raise ValueError(
                    f"The data uses {x.special_ids}, but the model {self.special_ids}."
                )
            check_ids("targets", x.sides[-1].ids, self.target_vocabulary_size)
            check_ids("sources", x.sides[0].ids, self.vocabulary_size)
            self.unpack_inputs(x[0][0])
        elif isinstance(x, list | tuple | dict | np.ndarray):
            self.unpack_inputs(x)
            check_tensors(y)
            check_ids("labels", y, self.target_vocabulary_size)


def _twice(batch: Any) -> Any:
    """Each row, and then that row again."""
    return keras.tree.map_structure(lambda x: x if x is None else ops.repeat(x, 2, axis=0), batch)
