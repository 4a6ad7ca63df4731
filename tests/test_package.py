import pytest

import keras_tfm as tfm


@pytest.mark.parametrize("name", tfm.__all__)
def test_every_public_name_has_an_example(name):
    assert ">>> " in getattr(tfm, name).__doc__  # which pytest runs as a doctest
