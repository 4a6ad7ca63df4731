import pytest

import keras_tfm as tfm
from tests.helpers import ROOT


@pytest.fixture(scope="session")
def en_de_path():
    return ROOT / "saved_models" / "en_de.keras"


@pytest.fixture(scope="session")
def en_de(en_de_path):
    return tfm.load_translator(en_de_path)


@pytest.fixture(scope="session")
def tokenizer():
    texts = ["A dog runs in the café.", "Ein Hund läuft über die Straße.", "我是中国人，你呢？"]
    return tfm.Tokenizer.train([f"{text} {n}" for text in texts for n in range(20)], 400)
