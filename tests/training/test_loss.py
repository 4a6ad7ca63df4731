import keras
import numpy as np
import pytest
from keras import ops

import keras_tfm as tfm
from tests import reference
from tests.helpers import close, gradients, normal

pytestmark = pytest.mark.portable

LABELS = np.array([[4, 2, 3, 0], [3, 0, 0, 0]])


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_value_and_gradient_match_keras_on_one_hot_labels(smoothing):
    def expected(logits):
        losses = keras.losses.categorical_crossentropy(
            np.eye(6, dtype="float32")[LABELS], logits, True, smoothing
        )
        return ops.sum(ops.where(LABELS > 0, losses, 0)) / 4

    logits, loss = normal(2, 4, 6), tfm.TokenLoss(smoothing)
    close(loss(LABELS, logits), expected(logits))
    close(*(gradients(f, logits) for f in (lambda x: loss(LABELS, x), expected)))


def test_padding_is_ignored_whatever_it_holds():
    logits = normal(2, 4, 6)
    expected = tfm.TokenLoss()(LABELS, logits)
    logits[LABELS == 0] = np.nan
    close(tfm.TokenLoss(pad_id=-100)(np.where(LABELS, LABELS, -100), logits), expected)
    assert np.isfinite(gradients(lambda x: tfm.TokenLoss()(LABELS, x), logits)).all()
    assert float(tfm.TokenLoss()(0 * LABELS, logits)) == 0


def test_a_label_out_of_range_is_refused():
    with pytest.raises(ValueError, match="id 4, out of range"):
        tfm.TokenLoss()(LABELS, normal(2, 4, 4))


def test_metrics_weight_tokens_and_not_batches():
    logits = normal(2, 4, 6)
    entropy = -np.take_along_axis(reference.log_softmax(logits), LABELS[..., None], -1)[
        LABELS > 0
    ].mean()
    accuracy = (logits.argmax(-1) == LABELS)[LABELS > 0].mean()
    for kind, expected in (
        (tfm.TokenCrossentropy, entropy),
        (tfm.Perplexity, np.exp(entropy)),
        (tfm.TokenAccuracy, accuracy),
    ):
        metric = kind.from_config(kind().get_config())
        for row in range(2):
            metric.update_state(LABELS[row : row + 1], logits[row : row + 1])
        close(metric.result(), expected, 1e-4)


def test_r_drop_adds_both_divergences():
    logits = normal(4, 4, 6)
    log_p, log_q = reference.log_softmax(logits[::2]), reference.log_softmax(logits[1::2])
    both = (np.exp(log_p) * (log_p - log_q) + np.exp(log_q) * (log_q - log_p)).sum(-1)
    close(
        tfm.RDropLoss(weight=2).disagreement(LABELS.repeat(2, 0), logits),
        2 * both[LABELS > 0].mean(),
    )


def test_the_schedule_is_the_papers():
    schedule = tfm.WarmupSchedule((512 * 4000) ** -0.5)
    for step in (1, 100, 4000, 100_000):
        assert float(schedule(step)) == pytest.approx(
            512**-0.5 * min(step**-0.5, step * 4000**-1.5), rel=1e-5
        )
