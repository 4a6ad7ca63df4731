import numpy as np
import pytest

import keras_tfm as tfm
from tests.helpers import close, normal


def test_maps_cover_every_layer_and_head_and_align_words(en_de):
    maps = en_de.attention_maps("A man and a dog")
    sources, targets = len(maps.source_tokens), len(maps.target_tokens)
    assert maps.encoder.shape == (4, 4, sources, sources) and maps.cross.shape == (
        4,
        4,
        targets,
        sources,
    )
    assert not np.triu(maps.decoder, 1).any()
    close(maps.cross.sum(-1), 1)
    picture = tfm.plot_alignment(maps).axes[0].images[0].get_array()
    assert maps.source_tokens[picture[maps.target_tokens.index("Hund"), :-1].argmax()] == "dog"


def test_maps_of_any_model_are_the_layers_own_weights():
    layer, x = tfm.TransformerEncoderBlock(num_heads=2), normal(1, 3, 8)
    (weights,) = tfm.attention_maps(layer, x).values()
    close(weights, layer(x, return_attention_scores=True)[1])


def test_labels_stay_text():
    labels = ["$x$", r"$\broken$"]
    figure = tfm.plot_heads(np.full((2, 2, 2), 0.5), labels, labels)
    figure.savefig("heads.png")  # would raise on the second label, were it read as mathematics
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == labels


def test_a_missing_font_is_named(monkeypatch):
    from matplotlib import font_manager

    fonts = [font for font in font_manager.fontManager.ttflist if "DejaVu" in font.name]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", fonts)
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    with pytest.warns(UserWarning, match="Noto Sans CJK"):
        tfm.plot_heads(np.ones((1, 1, 1)), ["中"], ["a"])
