import keras
import numpy as np
import pytest
from keras import ops

import keras_tfm as tfm
from keras_tfm.backend.devices import Devices, has_accelerator
from keras_tfm.kernels import choice, torch_attention
from keras_tfm.kernels.blockwise import attend_blockwise
from keras_tfm.kernels.dropout import Dropout
from keras_tfm.kernels.operands import Operands
from keras_tfm.layers.masks import AttentionMask
from tests.helpers import BACKEND, array, close, gradients, normal, python, tensorflow_only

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
        "both sides": {"value_mask": padding, "query_mask": normal(2, queries) > 0},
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
    monkeypatch.setattr(choice, "_FLASH_FROM", 0)
    monkeypatch.setattr(choice, "_TORCH_KERNEL_FROM", np.inf)
    monkeypatch.setattr(choice, "_BLOCKWISE_FROM", {"cpu": 0, "accelerator": 0})


@pytest.mark.usefixtures("always_blockwise")
@pytest.mark.parametrize(
    ("kind", "queries", "keys"),
    [
        ("none", 130, 90),
        ("causal", 150, 200),
        ("padded", 200, 200),
        ("padded", 140, 200),
        ("packed", 150, 150),
        ("explicit", 140, 60),
    ],
)
def test_blocks_match_the_plain_path(kind, queries, keys):
    inputs = normal(2, 2, queries, 8), normal(2, 2, keys, 4), normal(2, 2, keys, 8)
    assert_like_the_plain_path(
        tfm.ScaledDotProductAttention(), inputs, masks(kind, queries, keys), 2e-5
    )


@pytest.mark.skipif(BACKEND != "torch" or has_accelerator(), reason="is for torch on a CPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("mixed_bfloat16", 0.04)])
@pytest.mark.parametrize("kind", ["none", "causal", "padded", "both sides", "packed", "explicit"])
@pytest.mark.parametrize(("queries", "keys"), [(150, 150), (140, 200), (200, 90)])
def test_torchs_kernel_matches_the_plain_path(kind, queries, keys, dtype, tolerance, monkeypatch):
    import torch

    monkeypatch.setattr(torch_attention, "_CAUSAL_SPAN", 64)
    inputs = normal(2, 2, queries, 8), normal(2, 2, keys, 8), normal(2, 2, keys, 8)
    layer, options = tfm.ScaledDotProductAttention(dtype=dtype), masks(kind, queries, keys)
    assert_like_the_plain_path(layer, inputs, options, tolerance)
    with torch.profiler.profile() as profile:
        layer(*inputs, **options)
    assert any("flash_attention" in event.name for event in profile.events())


@pytest.mark.usefixtures("always_blockwise")
def test_groups_of_heads_share_keys_in_blocks_too():
    layer = tfm.MultiHeadAttention(4, num_key_value_heads=2)
    inputs = normal(2, 40, 8), normal(2, 50, 8)
    layer(*inputs)
    assert_like_the_plain_path(layer, inputs, {"use_causal_mask": True}, 2e-5)


@pytest.mark.usefixtures("always_blockwise")
def test_one_row_of_queries_is_spread_over_a_batch_of_keys():
    layer, query, value = tfm.ScaledDotProductAttention(), normal(1, 2, 40, 8), normal(3, 2, 50, 8)
    close(layer(query, value), layer(query, value, return_attention_scores=True)[0])


@tensorflow_only
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("kind", ["none", "padded", "packed", "explicit"])
def test_one_graph_serves_short_and_long_inputs(kind, xla, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(choice, "_BLOCKWISE_FROM", {"cpu": 100**2, "accelerator": 100**2})
    layer = tfm.ScaledDotProductAttention()

    def output_and_slopes(inputs, options, **more):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = keras.tree.flatten(layer(*inputs, training=True, **options, **more))[0]
        return [output, *tape.gradient(output, inputs, tf.cos(output))]

    def unknown(x):
        shape = [8 if size == 8 else None for size in np.shape(x)]
        return x if isinstance(x, bool) else tf.TensorSpec(shape, x.dtype)

    graph = None
    for queries, keys in ((150, 200), (50, 60), (130, 130)):
        inputs = [tf.constant(normal(2, 2, length, 8)) for length in (queries, keys, keys)]
        arguments = inputs, masks(kind, queries, keys)
        traced = tf.function(output_and_slopes, jit_compile=xla, autograph=False)
        graph = graph or traced.get_concrete_function(*keras.tree.map_structure(unknown, arguments))
        expected = output_and_slopes(*arguments, return_attention_scores=True)
        for pair in zip(graph(*arguments), expected, strict=True):
            close(*pair, 5e-5)


@pytest.mark.usefixtures("always_blockwise")
def test_the_backward_pass_drops_the_same_weights():
    query, key, value = (
        normal(1, 1, 256, 8),
        normal(1, 1, 16, 8),
        np.eye(16, dtype="float32")[None, None],
    )
    dropout_key = ops.convert_to_tensor(7, "int32")

    def attend(query, value):
        dropout = Dropout(0.5, dropout_key)
        keys = ops.convert_to_tensor(key)
        return attend_blockwise(Operands(query, keys, value, AttentionMask(), 1, None, dropout))

    kept = array(attend(*map(ops.convert_to_tensor, (query, value)))) > 0
    assert 0.45 < kept.mean() < 0.55 and (kept[0, 0, :128] != kept[0, 0, 128:]).any()

    def plain(query, value):
        weights = ops.softmax(ops.matmul(query, key.swapaxes(2, 3)))
        return ops.matmul(ops.where(kept, 2 * weights, 0), value)

    slopes = [gradients(lambda *x, f=f: ops.sum(f(*x) ** 2), query, value) for f in (attend, plain)]
    for actual, expected in zip(*slopes, strict=True):
        close(actual, expected, 1e-4)


@pytest.mark.parametrize(
    ("devices", "length", "kernel"),
    [
        (Devices("gpu", capability=(8, 0)), 512, "flash"),
        (Devices("gpu", capability=(8, 0)), 513, "plain"),
        (Devices("gpu", capability=(7, 5)), 512, "plain"),
        (Devices("gpu", capability=(7, 0)), 4096, "blockwise"),
        (Devices("gpu", capability=(6, 0)), 4096, "blockwise"),
        (Devices("tpu"), 512, "plain"),
    ],
)
def test_the_kernel_follows_the_card(devices, length, kernel, monkeypatch):
    monkeypatch.setattr(choice, "visible_devices", lambda: devices)
    monkeypatch.setattr(choice, "attend_flash", lambda *_: "flash")
    monkeypatch.setattr(choice, "attend_blockwise", lambda _: "blockwise")
    x = ops.zeros((1, 1, length, 64), "float16")
    mask = AttentionMask(real_keys=ops.ones((1, length), "bool") if length < 4096 else None)
    operands = Operands(x, x, x, mask, 1.0)
    expected = "plain" if kernel == "flash" and BACKEND != "jax" else kernel
    assert choice.compute(lambda *_: ("plain", None), operands)[0] == expected


@pytest.mark.skipif(not has_accelerator(), reason="needs a GPU")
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
    assert int(python("-c", script, GLIBC_TUNABLES="").stdout) * 1024 < 2e9


@pytest.mark.slow
@tensorflow_only
def test_a_length_that_is_unknown_at_tracing_takes_linear_memory():
    script = """
import keras, numpy as np, tensorflow as tf, keras_tfm as tfm
x = keras.Input((None, 32))
model = keras.Model(x, tfm.TransformerEncoderBlock(num_heads=4)(keras.layers.Masking()(x)))
model.compile("sgd", "mse")
for length in (5, 6, 7, 11000):
    data = np.random.rand(1, length, 32).astype("float32")
    assert np.isfinite(model.predict(data, verbose=0)).all()
specs = (tf.TensorSpec([None, None, 32]),) * 2
model.fit(tf.data.Dataset.from_generator(lambda: [(data, data)], output_signature=specs), verbose=0)
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""
    assert int(python("-c", script, GLIBC_TUNABLES="").stdout) * 1024 < 1.8e9
