"""What the tests and the docstring examples share."""

import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("MPLBACKEND", "agg")

import hypothesis
import keras
import numpy as np
import pytest

import keras_tfm as tfm

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("notebook"))  # the longest first


def pytest_collection_finish():
    gc.freeze()  # Keras collects often, and would walk the backend's modules each time.


@pytest.fixture(autouse=True)
def _seeded_in_a_scratch_folder(tmp_path, monkeypatch, doctest_namespace, request):
    keras.utils.set_random_seed(0)
    monkeypatch.chdir(tmp_path)
    if isinstance(request.node, pytest.DoctestItem):
        Path("saved_models").symlink_to(request.config.rootpath / "saved_models")
    doctest_namespace.update(keras=keras, np=np, tfm=tfm, Path=Path)
