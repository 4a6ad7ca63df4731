import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import ALL_OPTIONS, close, random_pairs, small_model


def folded_norms(model):
    return [stack.blocks[0].self_residual.is_folded for stack in model.stacks.values()]


@pytest.mark.parametrize(
    ("options", "folds"),
    [
        ({"num_layers": 2}, True),
        (ALL_OPTIONS | {"use_bias": False, "positions": "relative"}, True),
        ({"use_bias": False}, False),  # A layer norm's bias has nowhere to go.
        ({"normalize_first": False, "attention": {"scale": 0.7}}, False),
    ],
)
def test_a_frozen_model_gives_the_same_logits_and_leaves_its_original(options, folds):
    model, (inputs, labels) = small_model(**options), tfm.pad_pairs(*random_pairs(3))
    weights, frozen = model.get_weights(), model.frozen()
    assert folded_norms(frozen) == [folds] * 2 and not any(folded_norms(model))
    assert all(map(np.array_equal, model.get_weights(), weights))
    close(frozen(inputs)[labels > 0], model(inputs)[labels > 0], 1e-4)


def test_a_gain_that_mutes_a_feature_is_not_folded():
    model = small_model()
    norm = model.stacks["decoder"].blocks[0].cross_residual.norm
    norm.gamma.assign(np.r_[0.01, np.ones(15)])
    assert folded_norms(model.frozen()) == [True, False]
