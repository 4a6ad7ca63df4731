"""Cross-entropy over real tokens, with the label smoothing of section 5.4."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import keras
from keras import ops

from keras_tfm.backend import Tensor, sum_over_replicas
from keras_tfm.backend.checks import check_tensors, sizes_agree
from keras_tfm.checks import check_count, check_rate
from keras_tfm.ids import DEFAULT_IDS, check_ids
from keras_tfm.kernels.fusion import fused, fused_with_gradient
from keras_tfm.training.lean_loss import Logits, lean_cross_entropy

_deferred: contextvars.ContextVar[tuple[Logits, int | None] | None] = contextvars.ContextVar(
    "deferred", default=None
)


@contextlib.contextmanager
def in_place_of_predictions(logits: Logits, samples: int | None) -> Iterator[None]:
    """A scope in which `TokenLoss` works from these. Keras hands a loss nothing but tensors."""
    token = _deferred.set((logits, samples))
    try:
        yield
    finally:
        _deferred.reset(token)


def checked_labels(y_true: Tensor, logits: Tensor) -> Tensor:
    """The labels as int32, with the logits' shape less its last axis."""
    check_tensors(y_true, logits)
    labels = ops.convert_to_tensor(y_true)
    if len(labels.shape) == len(logits.shape) and labels.shape[-1] == 1:
        labels = ops.squeeze(labels, -1)
    if len(labels.shape) != len(logits.shape) - 1 or not all(
        map(sizes_agree, labels.shape, logits.shape)
    ):
        raise ValueError(
            f"Labels must be ids of shape {tuple(logits.shape[:-1])}, like the logits without "
            f"their last axis; got {tuple(labels.shape)}."
        )
    return ops.cast(labels, "int32")


def token_weights(labels: Tensor, pad_id: int, sample_weight: Tensor | None = None) -> Tensor:
    """0 for padding, and 1 or the weight of its row or token elsewhere."""
    weights = ops.cast(ops.not_equal(labels, pad_id), "float32")
    if sample_weight is None:
        return weights
    sample_weight = ops.cast(sample_weight, "float32")
    for _ in range(len(weights.shape) - len(sample_weight.shape)):
        sample_weight = ops.expand_dims(sample_weight, -1)
    return weights * sample_weight


def cross_entropy(labels: Tensor, logits: Tensor, pad_id: int, smoothing: float = 0.0) -> Tensor:
    """Each token's loss in float32: 0 for padding, and NaN for a label out of range."""
    ids, real, in_range = _ids_of(labels, logits.shape[-1], pad_id)

    @ops.custom_gradient
    def losses(logits: Tensor) -> tuple[Tensor, Any]:
        loss, log_total = fused(_losses, logits, ids, smoothing)

        # Softmax less target is one pass over the logits; automatic differentiation takes four.
        def gradient(*args: Tensor, upstream: Tensor | None = None) -> Tensor:
            upstream = args[0] if upstream is None else upstream
            return fused(_slopes, logits, ids, smoothing, log_total, real, upstream)

        return loss, gradient

    return ops.where(real, losses(logits) * in_range, 0)


def _ids_of(labels: Tensor, size: int, pad_id: int) -> tuple[Tensor, Tensor, Tensor]:
    """Labels that are safe to look up, which of them are real, and NaN for a bad one, else 1."""
    real = ops.not_equal(labels, pad_id)
    labels = ops.where(real, labels, 0)
    check_ids("labels", labels, size)
    ids = ops.clip(labels, 0, size - 1)
    return ids, real, ops.where(ops.equal(ids, labels), 1.0, float("nan"))


def _losses(logits: Tensor, ids: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Each token's loss, and the logarithm of its softmax's denominator."""
    logits = ops.cast(logits, "float32")
    log_total = ops.logsumexp(logits, axis=-1)
    rows = ops.reshape(logits, (-1, logits.shape[-1]))
    chosen = ops.take_along_axis(rows, ops.reshape(ids, (-1, 1)), axis=1)
    loss = log_total - (1 - smoothing) * ops.reshape(chosen, ops.shape(ids))
    return loss - smoothing * ops.mean(logits, axis=-1) if smoothing else loss, log_total


def _slopes(
    logits: Tensor, ids: Tensor, smoothing: float, log_total: Tensor, real: Tensor, upstream: Tensor
) -> Tensor:
    size = logits.shape[-1]
    is_label = ops.equal(ops.arange(size, dtype="int32"), ops.expand_dims(ids, -1))
    target = ops.where(is_label, 1 - smoothing + smoothing / size, smoothing / size)
    softmax = ops.exp(ops.cast(logits, "float32") - ops.expand_dims(log_total, -1))
    slopes = (softmax - target) * ops.expand_dims(upstream, -1)
    return ops.cast(ops.where(ops.expand_dims(real, -1), slopes, 0), logits.dtype)


@keras.saving.register_keras_serializable("keras_tfm")
class TokenLoss(keras.losses.Loss):
    """The mean cross-entropy of logits `[batch, length, vocabulary]` over real labels.

    The mean is over the whole batch, also where replicas share it. A `sample_weight`, for each
    row or each token, multiplies the losses.

    Args:
        label_smoothing: The share of each target that is spread over the whole vocabulary.
        pad_id: The label that marks padding. It may lie outside the vocabulary, as -100 does.
        reduction: "mean", "sum" or None.

    >>> round(float(tfm.TokenLoss()(np.array([[5, 3, 0]]), np.zeros((1, 3, 8)))), 4)  # log 8
    2.0794
    """

    def __init__(
        self,
        label_smoothing: float = 0.0,
        *,
        pad_id: int = DEFAULT_IDS.pad,
        reduction: str | None = "mean",
        name: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        check_rate("label_smoothing", label_smoothing)
        self.label_smoothing = label_smoothing
        self.pad_id = pad_id

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        logits = ops.convert_to_tensor(y_pred)
        labels = checked_labels(y_true, logits)
        return self._reduce(self.call(labels, logits), labels, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        deferred = _deferred.get()
        if deferred is None:
            return cross_entropy(y_true, y_pred, self.pad_id, self.label_smoothing)
        logits, samples = deferred
        ids, real, in_range = _ids_of(y_true, logits.table.shape[0], self.pad_id)
        losses = lean_cross_entropy(ids, logits, self.label_smoothing, samples)
        return ops.where(real, losses * in_range, 0)

    def _reduce(self, losses: Tensor, labels: Tensor, sample_weight: Tensor | None) -> Tensor:
        weights = token_weights(labels, self.pad_id, sample_weight)
        if self.reduction in (None, "none"):
            return losses * weights
        total = ops.sum(losses * weights)
        if self.reduction == "sum":
            return total
        if self.reduction != "mean_with_sample_weight":
            weights = token_weights(labels, self.pad_id)
        return ops.divide_no_nan(total, sum_over_replicas(ops.sum(weights)))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "label_smoothing": self.label_smoothing,
            "pad_id": self.pad_id,
        }


@keras.saving.register_keras_serializable("keras_tfm")
class SampledTokenLoss(TokenLoss):
    """`TokenLoss` with a sampled softmax (Jean et al. 2015), for this library's three models.

    A step of `fit` scores only `samples` ids: the batch's labels, and a uniform sample of the
    others that stands for them all. `evaluate`, validation and metrics stay exact, as does any
    other use of this loss.

    >>> model = tfm.Transformer(8000, hidden_dim=8, num_layers=1, num_heads=2)
    >>> model.compile("adam", loss=tfm.SampledTokenLoss(label_smoothing=0.1))
    """

    def __init__(self, label_smoothing: float = 0.0, *, samples: int = 1536, **kwargs: Any) -> None:
        super().__init__(label_smoothing, **kwargs)
        check_count("samples", samples)
        self.samples = samples

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"samples": self.samples}


def _divergences(logits: Tensor) -> Tensor:
    passes = ops.reshape(ops.cast(logits, "float32"), (-1, 2, *ops.shape(logits)[1:]))
    log_p, log_q = ops.unstack(ops.log_softmax(passes), axis=1)
    return ops.sum((ops.exp(log_p) - ops.exp(log_q)) * (log_p - log_q), axis=-1)


@keras.saving.register_keras_serializable("keras_tfm")
class RDropLoss(TokenLoss):
    """`TokenLoss` with R-Drop (Liang et al. 2021), for this library's three models.

    In training the model sees each batch twice, under different dropout. The loss is the mean of
    the two cross-entropies plus `weight` times the sum of the two KL divergences between the
    passes. A step costs twice as much; it pays in long runs on little data. `evaluate` reports
    the plain `TokenLoss`.

    >>> model = tfm.Transformer(20, hidden_dim=8, num_layers=1, num_heads=2)
    >>> model.compile("adam", loss=tfm.RDropLoss(label_smoothing=0.1))
    """

    def __init__(
        self, label_smoothing: float = 0.0, *, weight: float = 1.25, **kwargs: Any
    ) -> None:
        super().__init__(label_smoothing, **kwargs)
        if not weight >= 0:
            raise ValueError(f"`weight` must not be negative; got {weight!r}.")
        self.weight = weight

    def disagreement(
        self, y_true: Tensor, logits: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        """`weight * (KL(p || q) + KL(q || p))`, where rows 2i and 2i + 1 are p and q."""
        labels = checked_labels(y_true, logits)[::2]
        divergences = fused_with_gradient(_divergences, logits)
        weights = None if sample_weight is None else sample_weight[::2]
        return self.weight * self._reduce(divergences, labels, weights)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"weight": self.weight}


def _soft_cross_entropy(taught: Tensor, logits: Tensor) -> Tensor:
    target = ops.stop_gradient(ops.softmax(ops.cast(taught, "float32")))
    return -ops.sum(target * ops.log_softmax(ops.cast(logits, "float32")), axis=-1)


@keras.saving.register_keras_serializable("keras_tfm")
class DistillationLoss(TokenLoss):
    """`TokenLoss` with distillation (Hinton et al. 2015), for this library's three models.

    In training it adds `weight` times the cross-entropy with the distribution of `teacher`, a
    trained model of the same vocabulary. The teacher is not saved with the student.

    >>> teacher, student = (tfm.Transformer(20, hidden_dim=n, num_layers=1) for n in (16, 8))
    >>> student.compile("adam", loss=tfm.DistillationLoss(teacher, label_smoothing=0.1))
    """

    def __init__(
        self,
        teacher: keras.Model | None,
        label_smoothing: float = 0.0,
        *,
        weight: float = 2.3,
        **kwargs: Any,
    ) -> None:
        super().__init__(label_smoothing, **kwargs)
        self._teach = teacher and functools.partial(teacher, training=False)  # so it is not saved
        self.weight = weight

    def imitation(
        self, inputs: Any, y_true: Tensor, logits: Tensor, sample_weight: Tensor | None = None
    ) -> Tensor:
        if self._teach is None:
            raise ValueError("A loaded model has lost its teacher. Compile it again to train it.")
        taught = ops.stop_gradient(self._teach(inputs))
        losses = fused_with_gradient(_soft_cross_entropy, taught, logits)
        return self.weight * self._reduce(losses, checked_labels(y_true, logits), sample_weight)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"teacher": None, "weight": self.weight}
