from unittest.mock import Mock

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from keras_tfm.training import lean_loss, token_training
from tests.helpers import (
    array,
    assert_same_training,
    close,
    gradients,
    normal,
    python,
    random_pairs,
    small_language_model,
    small_model,
    trained,
)

pytestmark = pytest.mark.portable

SIZE = 600  # three blocks at a width of 16, the last with padding


def exact_losses(labels, states, table, bias, smoothing):
    logits = states.astype("float64") @ table.T + bias
    log_probs = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    chosen = np.take_along_axis(log_probs, labels[..., None], -1)[..., 0]
    return -(1 - smoothing) * chosen - smoothing * log_probs.mean(axis=-1)


def lean_losses(labels, *arrays, samples=None):
    logits = lean_loss.Logits(*map(keras.ops.convert_to_tensor, arrays))
    labels = keras.ops.convert_to_tensor(labels, "int32")
    return lean_loss.lean_cross_entropy(labels, logits, 0.1, samples)


def test_blocks_give_the_exact_loss_even_for_large_logits():
    labels, arrays = (
        np.array([[0, 5, 5, 600]]),
        (9 * normal(1, 4, 16), normal(601, 16), normal(601)),
    )
    close(lean_losses(labels, *arrays), exact_losses(labels, *arrays, 0.1), 1e-4)


@pytest.mark.parametrize("distinct", [5, 200])  # The second is more than a sample can hold.
def test_a_sample_estimates_the_loss_and_its_gradient(distinct):
    labels, table, bias = np.arange(200)[None] % distinct, 0.2 * normal(SIZE, 16), normal(SIZE) / 4
    states, errors, slopes = normal(1, 200, 16), [], []

    def slope(samples):
        def total(bias):
            return keras.ops.mean(lean_losses(labels, states, table, bias, samples=samples))

        return gradients(total, bias)[0]

    for _ in range(12):
        states = states + 1e-3 * normal(*states.shape)  # which changes the draw
        estimate = array(lean_losses(labels, states, table, bias, samples=160))
        errors.append(np.mean(estimate - exact_losses(labels, states, table, bias, 0.1)))
        slopes.append(slope(160))
    assert 1e-4 < np.std(errors) < 0.06 and abs(np.mean(errors)) < 0.03
    assert np.count_nonzero(slopes[0][200:]) < 160 < np.count_nonzero(np.sum(slopes, 0)[200:])
    assert np.mean(slopes, axis=0)[200:].sum() == pytest.approx(slope(None)[200:].sum(), rel=0.1)


def test_a_large_vocabulary_trains_as_if_its_logits_were_held(monkeypatch):
    model = small_model(SIZE, tie_embeddings=False, logit_bias=True)
    data = tfm.pad_pairs(*random_pairs(5, SIZE))
    options = {"sample_weight": np.arange(5.0) / 4}
    held = trained(model, *data, **options)
    monkeypatch.setattr(token_training, "_MOST_IDS_HELD", 100)
    lean = Mock(wraps=lean_loss.lean_cross_entropy)
    monkeypatch.setattr(tfm.training.loss, "lean_cross_entropy", lean)
    assert_same_training(trained(model, *data, **options), held)
    assert lean.called


def test_only_training_samples_and_the_loss_is_saved():
    model, (ids, labels) = small_language_model(SIZE), tfm.pad_targets(random_pairs(4, SIZE)[0])
    exact = float(tfm.TokenLoss()(labels, model(ids)))
    loss = tfm.SampledTokenLoss(samples=64)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=[tfm.TokenCrossentropy()])
    logs = model.fit(ids, labels, validation_data=(ids, labels), verbose=0).history
    close([logs["val_loss"], logs["token_crossentropy"]], [[exact]] * 2)
    assert 1e-4 < abs(logs["loss"][0] - exact) < 0.6
    model.save("m.keras")
    assert keras.models.load_model("m.keras").loss.samples == 64


def test_a_subclass_still_gets_logits():
    class Penalized(tfm.LanguageModel):
        def compute_loss(self, x, y, y_pred, *arguments, **options):
            assert y_pred.shape[-1] == SIZE
            return super().compute_loss(x, y, y_pred, *arguments, **options)

    model = Penalized(SIZE, hidden_dim=8, num_layers=1, num_heads=2, dropout=0)
    ids, labels = tfm.pad_targets([[5, 6]])
    exact = float(tfm.TokenLoss()(labels, model(ids)))
    model.compile("sgd", tfm.SampledTokenLoss(samples=64), run_eagerly=True)
    close(model.train_on_batch(ids, labels), exact)


@pytest.mark.slow
def test_a_step_with_64_000_ids_holds_less_than_its_logits():
    script = """
import resource, numpy as np, keras_tfm as tfm
model = tfm.LanguageModel(64_000, hidden_dim=32, num_layers=1, num_heads=2)
model.compile("adam", tfm.TokenLoss())
ids = np.random.randint(4, 64_000, (64, 64))
model.train_on_batch(ids[:1, :2], ids[:1, :2])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
model.train_on_batch(ids, ids)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert 1024 * int(python("-c", script, GLIBC_TUNABLES="").stdout) < 0.7 * 64 * 64 * 64_000 * 4
