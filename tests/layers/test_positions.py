import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests import reference
from tests.helpers import array, close, normal

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(("length", "width"), [(1, 1), (50, 7), (5000, 64)])
def test_matches_the_paper(length, width):
    x = normal(2, length, width)
    close(tfm.SinusoidalPositionEmbedding()(x), x + reference.sinusoid(length, width))


def test_scale_offset_positions_and_the_encoding_alone():
    x, table = normal(2, 3, 16), reference.sinusoid(10, 16)
    positions = np.array([[0, 1, 0], [7, 8, 9]])
    close(tfm.SinusoidalPositionEmbedding(scale_inputs=True)(x, start_index=5), 4 * x + table[5:8])
    close(tfm.SinusoidalPositionEmbedding(add=False)(x, positions=positions), table[positions])


def test_every_position_is_distinct_in_bfloat16():
    encoding = tfm.SinusoidalPositionEmbedding(dtype="mixed_bfloat16")(
        np.zeros((1, 2048, 64), "float32")
    )
    assert len(np.unique(array(encoding)[0], axis=0)) == 2048


def test_the_mask_survives_explicit_positions():
    x = keras.layers.Embedding(9, 4, mask_zero=True)(np.array([[4, 5, 0]]))
    y = tfm.SinusoidalPositionEmbedding()(x, positions=np.array([[0, 1, 2]]))
    close(keras.layers.GlobalAveragePooling1D()(y), array(y)[:, :2].mean(axis=1))


@pytest.mark.parametrize(
    ("x", "message"), [(np.ones((2, 3)), "must have shape"), (np.ones((2, 3, 4), "int32"), "float")]
)
def test_bad_inputs(x, message):
    with pytest.raises(ValueError, match=message):
        tfm.SinusoidalPositionEmbedding()(x)
