"""Rules from small made-up corpora, and text to try them on."""

import functools
import itertools

from hypothesis import strategies as st

import keras_tfm as tfm

_WHO = [
    ("A dog", "Ein Hund", "一只狗"),
    ("The man", "Der Mann", "那个男人"),
    ("She", "Sie", "她"),
    ("Tom", "Tom", "汤姆"),
    ("A new cat", "Eine neue Katze", "一只新猫"),
]
_WHAT = [
    ("runs", "rennt", "跑"),
    ("sees the dog", "sieht den Hund", "看见狗"),
    ("likes Tom", "mag Tom", "喜欢汤姆"),
    ("is on TV", "ist im TV", "上电视"),
    ("helps a man's cat", "hilft der Katze", "帮助猫"),
]
_WHERE = [
    ("", "", ""),
    (" in the park", " im Park", "在公园"),
    (", as she said", ", wie sie sagte", "，她说"),
    (" with a brown ball", " mit einem braunen Ball", "带着球"),
]
_STOPS = ".", ".", "。"
SENTENCES = {
    language: [
        f"{who[n]}{' ' * (n < 2)}{what[n]}{where[n]}{_STOPS[n]}"
        for who, what, where in itertools.product(_WHO, _WHAT, _WHERE)
    ]
    for n, language in enumerate(("en", "de", "zh"))
}


def pairs_of(source, target):
    return list(zip(SENTENCES[source], SENTENCES[target], strict=True))


@functools.cache
def rules_of(source, target):
    return tfm.TextRules.learn(pairs_of(source, target))


_FRAGMENTS = [
    *("A", "dog", "DOG", "Tom", "she", "The", "Mr", "z", "B", "Man'S", "é", "e\u0301", "猫", "狗"),
    *(" ", " ", " ", " ", "  ", "\n", "\r\n", "\t", "\xa0", ".", ". ", "!", "?", "。", "…", ","),
    *('"', "“", "”", "’", "(", ")", "-", "3", "42", "3.5", "$", "%", "@", "a@b.de", "www.", "://"),
    *(
        "🐕",
        "ﬁ",
        "}",
        "👩\u200d👧",
        "\ufe0f",
        "\u20e3",
        "\u200b",
        "\u200c",
        "\xad",
        "\0",
        "\1",
        "д",
        "می",
    ),
]
typed_texts = st.lists(st.sampled_from(_FRAGMENTS), max_size=25).map("".join) | st.text(max_size=20)
