"""The page of examples/web in headless Chromium, against the desktop runtime."""

import shutil
from pathlib import Path

import pytest

import keras_tfm as tfm
from benchmarks.browser import served_page
from tests.helpers import ROOT
from tests.runtimes.sentences import SENTENCES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("runtimes"),
    pytest.mark.skipif(
        not all(map(shutil.which, ("chromium", "npm"))), reason="needs Chromium, npm"
    ),
]


@pytest.fixture(scope="module")
def page(exported):
    with served_page(exported("en_de")) as page:
        yield page


def settled(page, action):
    """The state, the message and the translation, once the page has answered `action`."""
    page.evaluate("document.getElementById('status').dataset.state = 'loading'")
    action()
    status = page.wait_for_selector("#status:not([data-state=loading])")
    return status.get_attribute("data-state"), status.text_content(), page.text_content("output")


def typed(page, text):
    return settled(page, lambda: page.fill("textarea", text))


def opened(page, path):
    return settled(page, lambda: page.set_input_files("#file", path))


def reload(page):
    page.goto("/")
    return page.wait_for_selector("#status:not([data-state=loading])").text_content()


def test_it_gives_the_desktops_text(page, exported):
    reload(page)
    same = []
    for name, sentences in SENTENCES.items():
        opened(page, exported(name))
        expected = tfm.LiteTranslator(exported(name)).candidates(sentences)
        same += [typed(page, s)[2] == e.text for s, (e,) in zip(sentences, expected, strict=True)]
    assert len(same) == 100 and sum(same) >= 99


def test_it_says_what_is_cut_or_refused(page):
    assert reload(page) == "Ready."
    state, message, text = typed(page, "A man, a woman, a dog, a cat, a boy and a girl " * 3)
    assert state == "cut" and "cut short" in message and text.startswith("Ein Mann")
    for too_long in ("dog " * 300, "é" * 20_000):  # in tokens, and for the buffer
        assert typed(page, too_long)[::2] == ("refused", "")
    assert typed(page, "A dog runs.")[::2] == ("whole", "Ein Hund rennt.")
    assert typed(page, "")[1:] == ("Ready.", "")


def test_it_shows_loading_and_errors_as_text_and_recovers(page):
    held = []
    page.route("**/model.tflite", lambda route: held.append(route))
    with page.expect_request("**/model.tflite"):
        page.goto("/")
    page.fill("textarea", "dog")
    assert page.text_content("#status") == "Loading model.tflite…"
    assert "404" in settled(page, lambda: held[0].fulfill(status=404))[1]
    page.unroute("**/model.tflite")

    Path("<img src=x>.tflite").write_text("junk")
    state, message, _ = opened(page, "<img src=x>.tflite")
    assert state == "error" and "<img src=x>" in message and not page.query_selector("img")
    assert opened(page, ROOT / "saved_models" / "g2p.tflite")[::2] == ("whole", "D AO G")
    assert opened(page, "<img src=x>.tflite")[0] == "error"
    assert typed(page, "cat")[::2] == ("whole", "K AE T")
