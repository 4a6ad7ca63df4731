import numpy as np
import pytest
from keras import ops

import keras_tfm as tfm
from keras_tfm import backend
from keras_tfm.layers import long_attention
from tests.helpers import array, close, gradients, normal, python

pytestmark = pytest.mark.portable


def masks(kind, queries, keys):
    padding = np.arange(keys) < np.array([[keys - 40], [0]])  # the second row is all padding
    segments = {
        "query_segment_ids": np.arange(queries) // 70,
        "key_segment_ids": np.arange(keys) // 70,
    }
    return {
        "none": {},
        "causal": {"use_causal_mask": True},
        "padded": {"use_causal_mask": True, "value_mask": padding},
        "packed": {name: np.stack([ids, ids // 2]) for name, ids in segments.items()},
        "explicit": {"attention_mask": normal(2, queries, keys) > 0},
    }[kind]


def assert_like_the_plain_path(layer, inputs, options, tolerance):
    direction = normal(*inputs[0].shape[:-1], inputs[1].shape[-1])

    def fast(*x):
        return ops.cast(layer(*x, **options), "float32")

    def plain(*x):
        return ops.cast(layer(*x, return_attention_scores=True, **options)[0], "float32")

    close(fast(*inputs), plain(*inputs), tolerance)
    slopes = [
        gradients(lambda *x, f=f: ops.sum(ops.multiply(f(*x), direction)), *inputs)
        for f in (fast, plain)
    ]
    for actual, expected in zip(*slopes, strict=True):
        close(actual, expected, tolerance * max(np.abs(expected).max(), 1))


@pytest.fixture
def always_blockwise(monkeypatch):
    monkeypatch.setattr(long_attention, "_FLASH_FROM", 0)
    monkeypatch.setattr(long_attention, "_BLOCKWISE_FROM", {"cpu": 0, "accelerator": 0})


@pytest.mark.usefixtures("always_blockwise")
@pytest.mark.parametrize(
    ("kind", "queries", "keys"),
    [
        ("none", 130, 90),
        ("causal", 150, 200),
        ("padded", 200, 200),
        ("packed", 150, 150),
        ("explicit", 140, 60),
    ],
)
def test_blocks_match_the_plain_path(kind, queries, keys):
    inputs = normal(2, 2, queries, 8), normal(2, 2, keys, 4), normal(2, 2, keys, 8)
    assert_like_the_plain_path(
        tfm.ScaledDotProductAttention(), inputs, masks(kind, queries, keys), 2e-5
    )


@pytest.mark.usefixtures("always_blockwise")
def test_the_backward_pass_drops_the_same_weights():
    query, key, value = (
        normal(1, 1, 256, 8),
        normal(1, 1, 16, 8),
        np.eye(16, dtype="float32")[None, None],
    )
    dropout_key = ops.convert_to_tensor(7, "int32")

    def attend(query, value):
        mask = long_attention.AttentionMask()
        return long_attention.attend_if_long(
            query, ops.swapaxes(key, 2, 3), value, mask, 0.5, dropout_key, True
        )

    kept = array(attend(*map(ops.convert_to_tensor, (query, value)))) > 0
    assert 0.45 < kept.mean() < 0.55 and (kept[0, 0, :128] != kept[0, 0, 128:]).any()

    def plain(query, value):
        weights = ops.softmax(ops.matmul(query, key.swapaxes(2, 3)))
        return ops.matmul(ops.where(kept, 2 * weights, 0), value)

    slopes = [gradients(lambda *x, f=f: ops.sum(f(*x) ** 2), query, value) for f in (attend, plain)]
    for actual, expected in zip(*slopes, strict=True):
        close(actual, expected, 1e-4)


@pytest.mark.skipif(not backend.has_accelerator(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("kind", ["none", "causal", "padded", "packed"])
def test_the_flash_kernel_matches_the_plain_path(kind, dtype):
    inputs = [normal(2, 2, 512, 64) for _ in range(3)]
    layer = tfm.ScaledDotProductAttention(dtype=dtype)
    assert_like_the_plain_path(layer, inputs, masks(kind, 512, 512), 0.04)


@pytest.mark.slow
def test_a_training_step_at_length_16384_takes_under_2_gb():
    script = """
import keras, numpy as np, resource, keras_tfm as tfm
x, real = keras.Input((None, 256)), keras.Input((None,), dtype="bool")
y = tfm.MultiHeadAttention(4)(x, x, value_mask=real, use_causal_mask=True)
model = keras.Model((x, real), y)
model.compile("sgd", "mse")
data = np.random.rand(1, 16384, 256).astype("float32")
assert np.isfinite(model.train_on_batch((data, np.arange(16384)[None] < 16000), data))
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
    assert int(python("-c", script).stdout) * 1024 < 2e9
