import keras
import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import array, close, normal, tensorflow_only

pytestmark = pytest.mark.portable


def after(optimizer, name, gradients):
    variable = keras.Variable(np.zeros_like(gradients[0]), name=name)
    for gradient in gradients:
        optimizer.apply([keras.ops.convert_to_tensor(gradient)], [variable])
    return array(variable.value)


@pytest.mark.parametrize(
    ("shape", "matrix"),
    [((8, 32), (8, 32)), ((32, 8), (32, 8)), ((6, 2, 12), (12, 12)), ((2, 4, 32), (8, 32))],
)
def test_a_kernel_moves_along_the_polar_factor_of_its_momentum(shape, matrix):
    left, _, right = np.linalg.svd(normal(*matrix), full_matrices=False)
    gradient = (left * np.geomspace(50, 1, min(matrix)) @ right).astype("float32").reshape(shape)
    update = -after(tfm.Muon(1.0), "kernel", [gradient]).reshape(matrix)
    close(left.T @ update @ right.T / (0.2 * max(matrix) ** 0.5), np.eye(min(matrix)), 0.3)


def test_other_weights_get_adam():
    gradients, options = normal(5, 6, 4), {"learning_rate": 0.1, "weight_decay": 0.3}
    adam = keras.optimizers.AdamW(beta_2=0.98, epsilon=1e-8, **options)
    close(after(tfm.Muon(**options), "table", gradients), after(adam, "table", gradients))


def test_a_gradient_of_zeros_moves_nothing():
    assert not after(tfm.Muon(1.0), "kernel", np.zeros((2, 4, 4), "float32")).any()


@tensorflow_only
def test_repeated_rows_of_a_sparse_gradient_are_summed_first():
    import tensorflow as tf

    variable = keras.Variable(np.zeros((2, 1), "float32"), name="embeddings")
    rows = tf.IndexedSlices(tf.constant([[3.0], [-2.0]]), tf.constant([1, 1]), tf.constant([2, 1]))
    tfm.Muon(1.0).apply([rows], [variable])
    close(variable.value, [[0], [-1]])


def test_a_saved_model_goes_on_where_it_was():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.compile(tfm.Muon(0.1, weight_decay=0.1), "mse")
    data = normal(8, 4), normal(8, 3)
    model.train_on_batch(*data)
    model.save("m.keras")
    loaded = keras.models.load_model("m.keras")
    for twin in (model, loaded):
        twin.train_on_batch(*data)
    close(loaded.get_weights()[0], model.get_weights()[0])
