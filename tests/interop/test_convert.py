import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import array, close, jiggle, normal

IDS = np.array([[4, 5, 6, 7], [8, 4, 0, 0]])


@pytest.fixture
def hub():
    return pytest.importorskip("keras_hub", exc_type=ImportError).layers


@pytest.mark.portable
@pytest.mark.parametrize("options", [{}, {"value_dim": 5, "use_bias": False, "output_shape": 7}])
def test_keras_attention(options):
    inputs = normal(2, 3, 8), normal(2, 4, 6), normal(2, 4, 5)
    original = keras.layers.MultiHeadAttention(2, 3, **options)
    original(*inputs, return_attention_scores=True)
    converted = tfm.convert(jiggle(original))
    for ours, theirs in zip(
        *(f(*inputs, return_attention_scores=True) for f in (converted, original)), strict=True
    ):
        close(ours, theirs)


@pytest.mark.needs_extras
@pytest.mark.parametrize("normalize_first", [False, True])
def test_a_keras_nlp_model(hub, normalize_first):
    options = {"activation": "gelu", "normalize_first": normalize_first}
    ids = keras.Input((None,), dtype="int32")
    real = keras.ops.cast(ids > 0, "int32")
    x = keras.layers.Embedding(9, 10)(ids)
    x = x + hub.SinePositionEncoding()(x)
    memory = hub.TransformerEncoder(16, 4, **options)(x, real)  # a width that heads do not divide
    y = keras.Sequential([hub.TransformerDecoder(16, 2, **options)])(x)
    y = hub.TransformerDecoder(16, 2, **options)(y, memory, real, None, real)
    original = jiggle(keras.Model(ids, keras.layers.Dense(3)(y)))

    converted = tfm.convert(original)
    assert not any("keras_hub" in type(layer).__module__ for layer in converted.layers)
    converted.save("converted.keras")
    close(
        array(keras.models.load_model("converted.keras")(IDS))[IDS > 0],
        array(original(IDS))[IDS > 0],
    )


def test_a_masked_keras_model_converts_silently_where_it_is_right(recwarn):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(9, 8, mask_zero=True)(ids)
    original = jiggle(
        keras.Model(ids, keras.layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    )
    close(array(tfm.convert(original)(IDS))[IDS > 0], array(original(IDS))[IDS > 0])
    assert not [w for w in recwarn if w.category is tfm.ConversionWarning]


@pytest.mark.parametrize("fault", ["deleted the mask", "causal mask"])
def test_a_fault_of_the_original_is_named(fault):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(9, 8, mask_zero=fault != "causal mask")(ids)
    first, second = (keras.layers.MultiHeadAttention(2, 4) for _ in range(2))
    y = (
        first(x[:, -1:], x, use_causal_mask=True)
        if fault == "causal mask"
        else first(x, x) + second(x, x)
    )
    original = jiggle(keras.Model(ids, y))
    with pytest.warns(tfm.ConversionWarning, match=fault):
        converted = tfm.convert(original)
    assert np.abs(array(converted(IDS)) - array(original(IDS)))[1, 0].max() > 1e-3


def test_what_cannot_be_converted():
    with pytest.raises(ValueError, match="no weights yet"):
        tfm.convert(keras.layers.MultiHeadAttention(2, 4))
    with pytest.raises(TypeError, match="got Dense"):
        tfm.convert(keras.layers.Dense(1))


@pytest.mark.parametrize(
    "pooling", [keras.layers.GlobalAveragePooling1D, keras.layers.GlobalMaxPooling1D]
)
def test_a_change_through_a_residual_or_pooling_is_named(pooling):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(9, 8, mask_zero=True)(ids)
    for _ in range(2):
        x = keras.layers.Add()([x, keras.layers.MultiHeadAttention(2, 4)(x, x)])
    with pytest.warns(tfm.ConversionWarning, match="on padded input"):
        tfm.convert(jiggle(keras.Model(ids, pooling()(x)), 0.5))


def test_adapted_layers_and_lambdas_come_along():
    data, x, normalization = normal(2, 5, 8), keras.Input((None, 8)), keras.layers.Normalization()
    normalization.adapt(3 * data + 5)
    doubled = keras.layers.Lambda(lambda x: 2 * x)(x)
    original = keras.Model(x, keras.layers.MultiHeadAttention(2, 4)(normalization(x), doubled))
    close(tfm.convert(original)(data), original(data))
