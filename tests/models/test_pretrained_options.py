"""The options that T5 and Marian need, on models of our own."""

import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests import reference
from tests.helpers import (
    array,
    assert_same_training,
    close,
    normal,
    random_pairs,
    small_language_model,
    small_model,
    trained,
)

pytestmark = pytest.mark.portable

LIKE_T5 = {"positions": "relative", "relative_buckets": 8, "relative_max_distance": 6}
LIKE_T5 |= {"use_bias": False, "logit_bias": True, "start_id": 0, "end_id": 1, "num_layers": 2}


def test_buckets_are_exact_and_then_grow_wider():
    def buckets(**options):
        layer = tfm.RelativePositionBias(1, buckets=8, max_distance=8, **options)
        layer.build()
        layer.set_weights([np.arange(8)[None]])
        return array(layer(normal(1, 19, 2)))[0, 0, 9].tolist()

    assert buckets() == [3, 3, 3, 3, 3, 3, 2, 2, 1, 0, 5, 6, 6, 7, 7, 7, 7, 7, 7]
    assert buckets(causal=True) == [7, 7, 7, 6, 5, 4, 3, 2, 1, *[0] * 10]


def test_sinusoids_in_halves():
    x = np.zeros((1, 5, 6), "float32")
    usual, halves = (array(tfm.SinusoidalPositionEmbedding(interleave=i)(x)) for i in (True, False))
    close(halves, np.concatenate([usual[..., ::2], usual[..., 1::2]], axis=-1))


def test_packed_rows_train_as_padded_ones_where_the_start_is_padding():
    model, pairs = small_model(**LIKE_T5), random_pairs(6)
    packed = tfm.PackedPairs(*pairs, row_length=24, special_ids=model.special_ids)
    padded = trained(model, *tfm.pad_pairs(*pairs, model.special_ids))
    assert_same_training(trained(model, packed), padded)
    assert not np.allclose(padded[1][0][0], model.get_weights()[0][0])


@pytest.mark.parametrize("options", [LIKE_T5, {"start_id": 0, "positions": "halves"}])
def test_prompts_that_begin_with_padding_decode_as_in_a_full_pass(options):
    small_language_model(**options).save("m.keras")
    model, prompts = keras.models.load_model("m.keras"), [[0], [0, 5, 6, 7, 8], [0, 9]]
    ids, scores = model.generate(prompts, beam_size=2, max_length=5, return_scores=True)
    for prompt, padded, score in zip(prompts, ids, scores, strict=True):
        row = np.trim_zeros(padded)
        logits = array(model(np.array([[*prompt, *row[:-1]]])))[0, len(prompt) - 1 :]
        close(score, reference.log_softmax(logits)[range(len(row)), row].mean(), 1e-4)
    close(model.score(prompts, ids), scores, 1e-4)


@pytest.mark.parametrize(
    ("size", "options"), [(1, {}), (2, {"beam_size": 3}), (3, {"temperature": 0.3, "seed": 1})]
)
def test_min_length_and_no_repeats_keep_the_models_own_scores(size, options):
    model, sources = small_model(), [[5, 3], [6, 7, 3], [8, 3]]
    embedding, *others = model.get_weights()
    embedding[[3, 5]] *= 4  # so that it either ends or repeats itself
    model.set_weights([embedding, *others])

    def faults(ids):
        rows = [np.trim_zeros(row).tolist() for row in ids]
        grams = [list(zip(*(row[n:] for n in range(size)), strict=False)) for row in rows]
        return [len(row) < 9 or len(set(x)) < len(x) for row, x in zip(rows, grams, strict=True)]

    assert any(faults(model.generate(sources, max_length=12, **options)))
    bans = {"min_length": 9, "no_repeat_ngram_size": size}
    ids, scores = model.generate(sources, max_length=12, return_scores=True, **bans, **options)
    assert not any(faults(ids))
    close(model.score(sources, ids), scores, 1e-4)
