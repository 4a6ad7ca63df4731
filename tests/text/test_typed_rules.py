"""The rules for typed text, around stand-ins for a model."""

import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_tfm.text.typed.layout import take_apart
from keras_tfm.text.typed.lessons import masked
from keras_tfm.text.typed.strings import Sentences, framed, unframed
from tests.text.typed import rules_of, typed_texts


def sources(text, languages=("en", "de")):
    return Sentences([text], rules_of(*languages)).sources


def through(model, text, rules=None):
    sentences = Sentences([text], rules or rules_of("en", "de"))
    return sentences.joined(list(map(model, sentences.sources)))[0]


def bracketed(text, rules=None):
    return through("[{}]".format, text, rules)[0]


@pytest.mark.parametrize(
    ("languages", "expected"),
    [
        *(
            (("en", "de"), text)
            for text in [
                "[A dog runs.] [She runs!] [Does Tom?]  [Yes.]",
                "[Mr. Brown ran 3.5 km to St. Louis.] [Dr. Who did not.]",
                '[He said "Go."] [She left.] ["Stop!" he said.]',
                "\"[Tom runs.] [She runs.]\" ([It was late.]) '[Yes, the man's.]'",
                "a) [A dog runs] :-)\n12) [She runs (fast).]",
                "[J. A. Smith left the U.S. Army.] [Well... maybe.]",
                "[Tom is 25.] [She is 30.] [The year was 1950.] [20 came.] [No. 5 won.]",
                "[Tom has plan B.] [The dog has none.]",
                "[A dog runs]\r\n\r\n  [She runs.]\u2028[Tom too.]\n",
                "1. [Buy milk]\n- [Buy tea] 👍\n• [Go.]🐕 [Now.] https://a.com/b.C",
                "[See a.com.] [Then go.] 北京很大。 [Or not.]",
            ]
        ),
        (
            ("de", "en"),
            "[Hunde, z. B. Pudel, rennen am 3. Mai bzw. Juni.] [Sie sagt: „Nein.“] [Gut.]",
        ),
    ],
)
def test_sentences(languages, expected):
    text = re.sub(r"[][]", "", expected)
    rules = rules_of(*languages).applying("sentences,numbers,spans")
    assert bracketed(text, rules) == expected


def test_the_output_is_spaced_as_its_language_is():
    rules = rules_of("zh", "en").without("characters")
    assert (
        bracketed('我喜欢猫。他说：“好。”“再见！”"走?"他走了.\n好', rules)
        == '[我喜欢猫。] [他说：“好。”] [“再见！”] ["走?"] [他走了.]\n[好]'
    )
    assert bracketed("猫跑。OK\n猫跑。12。猫跑。", rules) == "[猫跑。] OK\n[猫跑。] 12。 [猫跑。]"
    assert bracketed("Tom runs. She runs.", rules_of("en", "zh")) == "[Tom runs.][She runs.]"


@pytest.mark.parametrize(
    "span",
    [
        *("7", "4096", "3.5", "1,000,000", "10:30", "2020-01-02", "-5", "$250", "5 €", "A380"),
        *("+49 30 1234", "٣٤", "https://a.com/x_(y)?q=1&r=2#z", "www.Example.org/Köln/"),
        *(
            "example.com",
            "HTTP://LOCALHOST:80",
            "first.last+tag@mail.example.museum",
            "@name",
            "#tag",
            "{name}",
            "my_v2.pdf",
            "10 m²",
            "-5°C",
        ),
        *(
            "🐕",
            "👨\u200d👩\u200d👧",
            "👍🏽",
            "🇩🇪",
            "❤\ufe0f",
            "1\ufe0f\u20e3",
            "‼\ufe0f",
            "#\ufe0f\u20e3",
        ),
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        *("北京，天安门", "Привет, мир", "می\u200cخواهم", "क्\u200dष", "한국어"),
    ],
)
def test_a_span_is_whole_and_has_none_of_its_punctuation(span):
    for frame in (
        "A dog {} runs.",
        "A dog sees {}.",
        "A dog ({}), and Tom.",
        'Tom said "{}" there',
    ):
        (found,) = masked([frame.format(span)], rules_of("en", "de"))
        assert (found.text, found.spans) == (frame.format("\1"), [span])


def test_spans_in_an_unspaced_script():
    (found,) = masked(["我有250只猫在https://a.com上用Python。"], rules_of("zh", "en"))
    assert found.spans == ["250", "https://a.com", "Python"]


@pytest.mark.parametrize(
    ("written", "expected", "moved"),
    [
        ("\2 und \1.", "b@c.de und 12.", False),
        ("\1 \3 und \1, \2 \2.", "12 und, b@c.de.", False),
        ("Nur \2!", "Nur b@c.de 12!", True),
        ("\0", "12 b@c.de", True),
        ("0\1\2en", "0 12 b@c.de en", False),
    ],
)
def test_each_span_comes_out_once_whatever_the_model_writes(written, expected, moved):
    assert through(lambda _: written, "Send 12 to b@c.de.") == (expected, moved)


@given(st.integers(1, 13), st.text("\1\2\3\4\5 x.", max_size=20))
@settings(max_examples=100)
def test_that_holds_for_any_number_of_spans(count, written):
    spans = [str(100 + n) for n in range(count)]
    text = "Take " + " and ".join(spans)
    assert sorted(re.findall(r"\d+", through(lambda _: written, text)[0])) == spans
    assert through(lambda source: source, text) == (text, False)


@pytest.mark.parametrize(
    ("languages", "plain"),
    [
        (("en", "de"), "A dog sees Tom on TV with a man's brown ball."),
        (("de", "en"), "Der Mann sieht den Hund mit einem braunen Ball."),
    ],
)
def test_letter_case(languages, plain):
    for text in (plain.upper(), plain.title(), plain.lower()):
        assert sources(f"{text} {text}", languages) == [plain, plain]


def test_a_shouted_sentence_is_answered_in_capitals_but_for_its_spans():
    assert through(lambda _: "Ein weißer \1.", "A DOG a.com/Xy.")[0] == "EIN WEIẞER a.com/Xy."


@pytest.mark.parametrize(
    "text",
    ["She is in New York", "She helps Brown Ball.", "A dog sees Anna Brown.", "An iPad, a TV."],
)
def test_names_keep_their_case(text):
    assert sources(text) == [text]


@pytest.mark.parametrize(
    "invisible", "\xad\u200b\u200c\u200d\u200e\u202a\u2060\ufeff\ufe0f\u034f\0\1\x7f\U000e0041"
)
@pytest.mark.parametrize(
    ("languages", "text"),
    [(("en", "de"), "A DOG runs. Tom has 42."), (("zh", "en"), "猫跑。有42只。")],
)
def test_an_invisible_character_changes_nothing(languages, text, invisible):
    rules = rules_of(*languages)
    places = range(len(text) + 1)
    assert {bracketed(text[:n] + invisible + text[n:], rules) for n in places} == {
        bracketed(text, rules)
    }


def test_a_phones_punctuation_and_decomposed_accents():
    assert sources("“A man’s dog” – Tom") == ['"A man\'s dog" - Tom']
    assert sources("A ﬁsh in the oﬃce. Ａ ｄｏｇ.") == ["A fish in the office.", "A dog."]
    assert sources(unicodedata.normalize("NFD", "É. Zola runs. A DOG.")) == [
        unicodedata.normalize("NFD", "É. Zola runs."),
        "A dog.",
    ]


@pytest.mark.parametrize(
    "text", ["-", "?!", "...", "42", "https://a.com/b", "🐕 🐕", "北京。", ":-)"]
)
def test_nothing_to_translate_comes_back(text):
    assert not sources(text) and bracketed(text) == text


@pytest.mark.parametrize("languages", [("en", "de"), ("zh", "en")])
@given(st.lists(typed_texts, max_size=6))
@settings(max_examples=150)
def test_neither_the_shortcut_nor_the_batch_changes_a_text(languages, texts):
    rules = rules_of(*languages)
    together = Sentences(texts, rules)
    alone = [unframed(take_apart(framed([text]), rules)[0]) for text in texts]
    assert together.sources == [source for own in alone for source in own]
    written = together.joined([f"[{source}]" for source in together.sources])
    assert [text for text, _ in written] == [bracketed(text, rules) for text in texts]


@given(typed_texts)
@settings(max_examples=300)
def test_nothing_visible_is_lost(text):
    def visible(text):
        return [x for x in text if unicodedata.category(x)[0] in "LNPS" and x not in "\u115f\u1160"]

    rules = rules_of("en", "de").applying("sentences,numbers,spans")
    result, moved = through(lambda source: source, text, rules)
    assert visible(result) == visible(text) and not moved
