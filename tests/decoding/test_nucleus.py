import numpy as np
import pytest
from keras import ops

from keras_tfm.decoding.nucleus import nucleus
from tests import reference
from tests.helpers import array, normal

pytestmark = pytest.mark.portable


def by_sorting(shares, mass):
    order = np.argsort(-shares, axis=-1, kind="stable")
    ranked = np.take_along_axis(shares, order, -1).astype("float64")
    kept = np.zeros(shares.shape, bool)
    np.put_along_axis(kept, order, ranked.cumsum(-1) - ranked < mass, -1)
    return kept * shares


@pytest.mark.parametrize("mass", [1e-6, 0.31, 0.9, 0.987])
@pytest.mark.parametrize("with_ties", [False, True])
def test_it_keeps_what_sorting_would(mass, with_ties):
    logits = normal(12, 333) * np.linspace(0, 8, 12)[:, None]  # from flat to peaked
    shares = np.exp(reference.log_softmax(logits.round() if with_ties else logits), dtype="float32")
    found = array(nucleus(ops.convert_to_tensor(shares), mass))
    np.testing.assert_array_equal(found, by_sorting(shares, mass))


def test_a_mass_of_one_keeps_all_though_rounding_leaves_their_sum_short():
    shares = np.array([[0.5, 0, 0.4999998, 1e-9]], "float32")
    np.testing.assert_array_equal(array(nucleus(ops.convert_to_tensor(shares), 1)), shares)
