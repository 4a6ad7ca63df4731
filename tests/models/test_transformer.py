import functools
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests import reference
from tests.helpers import (
    ALL_OPTIONS,
    BACKEND,
    array,
    assert_same_training,
    close,
    python,
    random_pairs,
    small_model,
    tensorflow_only,
    trained,
)

pytestmark = pytest.mark.portable


def test_matches_the_paper():
    model, source, target = small_model(normalize_first=False), [5, 6, 3], [2, 7]
    (table,) = model.get_layer("embedding").get_weights()
    x, y = (4 * table[ids] + reference.sinusoid(len(ids), 16) for ids in (source, target))
    memory = reference.block(model.get_layer("encoder_0"), x)
    expected = reference.block(model.get_layer("decoder_0"), y, memory, causal=True) @ table.T
    close(model((np.array([[*source, 0]]), np.array([target])))[0], expected)


@pytest.mark.parametrize("options", [{}, ALL_OPTIONS])
def test_packed_and_padded_batches_give_the_same_loss_and_gradients(options):
    model, pairs = small_model(**options), random_pairs(12)
    assert_same_training(
        trained(model, tfm.PackedPairs(*pairs)), trained(model, *tfm.pad_pairs(*pairs))
    )


def test_accumulation_equals_one_large_batch():
    model, (sources, targets) = small_model(), random_pairs(8)
    targets[:4] = [[5]] * 4
    (source, shifted), labels = tfm.pad_pairs(sources, targets)
    halves = [((source[rows], shifted[rows]), labels[rows]) for rows in (slice(4), slice(4, 8))]
    _, weights = trained(model, tfm.Accumulated(halves, 3), accumulate=3)
    assert_same_training((0, weights), (0, trained(model, (source, shifted), labels)[1]))


def test_a_student_like_its_teacher_learns_only_from_the_labels():
    model, data = small_model(), tfm.PackedPairs(*random_pairs(12))
    (plain,), expected = trained(model, data)
    (distilled,), weights = trained(model, data, loss=tfm.DistillationLoss(model, 0.1))
    assert_same_training((0, weights), (0, expected))
    assert distilled > plain + 1  # by the teacher's entropy


def test_r_drop_costs_nothing_without_dropout_and_something_with_it():
    model, data = small_model(), tfm.PackedPairs(*random_pairs(12))
    assert_same_training(trained(model, data, loss=tfm.RDropLoss(0.1)), trained(model, data))
    noisy = model.copy(dropout=0.3)
    assert (
        trained(noisy, data, loss=tfm.RDropLoss(weight=20))[0][0] > trained(noisy, data)[0][0] + 1
    )


def test_r_drop_runs_the_model_once_in_fit_and_also_works_in_a_users_loop(monkeypatch):
    model, (x, y) = small_model(), tfm.pad_pairs(*random_pairs(3))
    model.compile(keras.optimizers.SGD(0.0), tfm.RDropLoss())
    close(model.compute_loss(x, y, model(x, training=True)), tfm.TokenLoss()(y, model(x)))
    rows, encode = [], model._encoder.embed
    monkeypatch.setattr(
        model._encoder, "embed", lambda ids, *rest: rows.append(ids.shape[0]) or encode(ids, *rest)
    )
    model.train_on_batch(x, y)
    assert rows == [6]


@pytest.mark.parametrize(
    "loss", [tfm.TokenLoss(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)]
)
def test_the_logged_loss_is_the_mean_over_tokens_with_a_short_last_batch(loss):
    model, (x, y) = small_model(), tfm.pad_pairs(*random_pairs(7))
    expected = -np.take_along_axis(reference.log_softmax(array(model(x))), y[..., None], -1)[
        y > 0
    ].mean()
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=[tfm.Perplexity()])
    history = model.fit(x, y, batch_size=3, validation_data=(x, y), verbose=0).history
    close([history["loss"], history["val_loss"], np.log(history["perplexity"])], [[expected]] * 3)
    close(model.evaluate(x, y, batch_size=3, verbose=0)[0], expected)


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
def test_it_learns_in_mixed_precision(dtype):
    model = small_model(dtype=dtype, dropout=0.1)
    model.compile(keras.optimizers.Adam(0.01), tfm.TokenLoss())
    losses = model.fit(tfm.PackedPairs(*random_pairs(8)), epochs=25, verbose=0).history["loss"]
    assert losses[-1] < 0.6 * losses[0]


@tensorflow_only
def test_a_dataset_trains_like_arrays():
    import tensorflow as tf

    model, data = small_model(), tfm.pad_pairs(*random_pairs(6))
    dataset = tf.data.Dataset.from_tensor_slices(data).batch(4)
    assert_same_training(
        trained(model, dataset, shuffle=False), trained(model, *data, batch_size=4, shuffle=False)
    )


@pytest.mark.parametrize(("calls", "epochs", "steps"), [(1, 3, None), (3, 1, 2)])
def test_each_epoch_and_each_call_of_fit_reads_a_new_shuffle(calls, epochs, steps):
    model, data = small_model(), tfm.PackedPairs(*random_pairs(40), rows=1, row_length=16)
    model.compile(keras.optimizers.SGD(0.0), tfm.TokenLoss())
    first_losses = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: batch or first_losses.append(float(logs["loss"]))
    )
    for _ in range(calls):
        model.fit(data, epochs=epochs, steps_per_epoch=steps, callbacks=[watch], verbose=0)
    assert len(set(first_losses)) == 3
    assert int(model.optimizer.iterations) == 3 * (steps or len(data))


def test_any_function_is_an_activation():
    model, (x, _) = small_model(activation=lambda x: x * x), tfm.pad_pairs([[5]], [[6]])
    close(model.copy()(x), model(x))


@pytest.mark.parametrize("part", range(3))
def test_an_id_out_of_range_is_an_error_or_nan(part):
    model, ((source, shifted), labels) = small_model(), tfm.pad_pairs([[5]], [[6]])
    (source, shifted, labels)[part][0, 0] = 20
    model.compile("sgd", tfm.TokenLoss(), jit_compile=BACKEND != "torch")
    with pytest.raises(ValueError, match="id 20, out of range"):
        model.fit((source, shifted), labels)
    unseen = (((source, shifted), labels) for _ in range(3))
    if BACKEND == "torch":  # runs eagerly, so it sees every batch
        with pytest.raises((ValueError, RuntimeError), match="id 20, out of range"):
            model.evaluate(unseen, verbose=0)
    else:
        assert np.isnan(model.evaluate(unseen, verbose=0))


def test_packed_ids_are_checked_before_training():
    model = small_model(20, 10)
    model.compile("sgd", tfm.TokenLoss())
    with pytest.raises(ValueError, match="`targets` holds id 15"):
        model.fit(tfm.PackedPairs([[15]], [[15]]))


def test_separate_vocabularies_and_other_special_ids_survive_saving():
    model = small_model(
        20, 12, tie_embeddings=False, pad_id=1, start_id=0, end_id=2, num_decoder_layers=2
    )
    model.compile(keras.optimizers.Adam(tfm.WarmupSchedule(0.01)), tfm.TokenLoss(pad_id=1))
    x, y = tfm.pad_pairs([[19], [5, 6]], [[11, 4], [4]], model.special_ids)
    model.train_on_batch(x, y)
    model.save("model.keras")
    loaded = keras.models.load_model("model.keras")
    assert (
        loaded.get_config() == model.get_config() and int(loaded.optimizer.iterations.numpy()) == 1
    )
    close(loaded({"source_ids": x[0], "decoder_input_ids": x[1]}), model(x))
    with pytest.raises(ValueError, match="pad_id=0"):
        model.compile("sgd", tfm.TokenLoss())


def test_it_nests_in_another_functional_model():
    model, (x, _) = small_model(), tfm.pad_pairs(*random_pairs(2))
    inputs = (keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32"))
    close(keras.Model(inputs, model(inputs)).predict(x, verbose=0), model(x))


def test_the_base_preset_has_the_papers_size():
    model = tfm.Transformer.from_preset("base", 37_000)
    assert 63e6 < model.count_params() < 65e6 and not model.get_config()["normalize_first"]


@pytest.mark.skipif(BACKEND == "tensorflow", reason="needs another backend")
def test_it_trains_without_tensorflow():
    script = """
import sys; sys.modules.update(tensorflow=None, ai_edge_litert=None)
import keras_tfm as tfm
from keras_tfm import cli, presets
presets.PRESETS["quick"].update(num_layers=1, hidden_dim=16)
tfm.train([("one", "eins")], "m.keras", recipe=tfm.Recipe(steps=1))
print(len(tfm.load_translator("m.keras").candidates("one", beam_size=1, max_length=4)))
print(cli.main(["export", "m.keras", "m.tflite"]))
"""
    done = python("-c", script)
    assert done.stdout == "1\n1\n" and "Exports need TensorFlow" in done.stderr


@pytest.mark.parametrize(
    "objective",
    [
        {"loss": "sparse_categorical_crossentropy"},
        {"loss": ["categorical_crossentropy"]},
        {"loss": "kl_divergence"},
        {"loss": keras.losses.SparseCategoricalCrossentropy()},
        {"loss": keras.losses.sparse_categorical_crossentropy},
        {"loss": tfm.TokenLoss(), "metrics": ["accuracy", "sparse_categorical_crossentropy"]},
        {"loss": tfm.TokenLoss(), "metrics": [keras.metrics.SparseCategoricalCrossentropy()]},
    ],
)
def test_an_objective_that_expects_probabilities_is_refused(objective, tokenizer):
    model = small_model(tokenizer.vocabulary_size)
    for subject in (model, tfm.Translator(model, tokenizer)):
        with pytest.raises(ValueError, match=r"expects probabilities.*TokenLoss"):
            subject.compile("sgd", **objective)


def test_objectives_on_logits_are_taken():
    model, (x, y) = small_model(), tfm.pad_pairs([[5]], [[6]])
    loss = functools.partial(keras.losses.sparse_categorical_crossentropy, from_logits=True)
    metrics = [keras.metrics.SparseCategoricalCrossentropy(from_logits=True), "accuracy"]
    model.compile("sgd", lambda *args: loss(*args), metrics=metrics)
    close(model.evaluate(x, y, verbose=0)[:2], [float(tfm.TokenLoss()(y, array(model(x))))] * 2)


def test_a_file_that_holds_such_a_loss_opens_but_does_not_train():
    model, data = small_model(), tfm.pad_pairs([[5]], [[6]])
    keras.Model.compile(model, "sgd", "sparse_categorical_crossentropy")
    model.optimizer.build(model.trainable_variables)
    model.save("m.keras")
    loaded = keras.models.load_model("m.keras")
    close(loaded(data[0]), model(data[0]))
    with pytest.raises((ValueError, RuntimeError), match="expects probabilities"):
        loaded.fit(*data)


def test_a_clone_takes_source_and_target():
    model, (x, _) = small_model(**ALL_OPTIONS), tfm.pad_pairs(*random_pairs(3))
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    close(clone(list(x)), model(x))


def test_an_h5_file_is_refused_before_any_work(tokenizer):
    model = small_model(tokenizer.vocabulary_size)
    model.compile("sgd", tfm.TokenLoss())
    saver = keras.callbacks.ModelCheckpoint("m.h5")
    for call in (
        lambda: model.save("m.h5"),
        lambda: tfm.Translator(model, tokenizer).save("m.h5"),
        lambda: model.fit(*tfm.pad_pairs([[5]], [[6]]), callbacks=[saver]),
    ):
        with pytest.raises(ValueError, match=r"model\.keras"):
            call()
    assert not list(Path().iterdir()) and int(model.optimizer.iterations) == 0
