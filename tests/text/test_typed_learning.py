"""What is learned from the pairs, and what a model is then trained on."""

import collections
import random
import re

import pytest

import keras_tfm as tfm
from keras_tfm.text.typed.strings import Sentences
from tests.text.typed import SENTENCES, pairs_of, rules_of

ALL = "sentences,numbers,spans,case,characters"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ENGLISH, CHANCE = SENTENCES["en"], random.Random(0)


def spelled(number):
    return " ".join(DIGITS[int(digit)] for digit in str(number))


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (pairs_of("en", "de"), ALL),
        (pairs_of("zh", "en"), "sentences,numbers,spans,characters"),
        ([(f"{s} {s[:-1]}!", f"{t} {t[:-1]}!") for s, t in pairs_of("en", "de")], ALL),
        ([(word, " ".join(word.upper())) for word in DIGITS], "characters"),
        ([(str(n), spelled(n)) for n in range(300)], "characters"),
        ([(" ".join(str(n)), spelled(n)) for n in range(100, 400)], "characters"),
        ([(" ".join(x := CHANCE.sample(ENGLISH, 5)), x[0]) for _ in range(200)], "characters"),
        (
            [(f"{s[:-1]} {n}.", f"{s[:-1]} {spelled(n)}.") for n, s in enumerate(ENGLISH)],
            "sentences,spans,case,characters",
        ),
        ([(f"{s} 🐕", f"{s} Woof") for s in ENGLISH], "sentences,numbers,case,characters"),
        ([(f"{s}\1{s}", s) for s in ENGLISH], "none"),
    ],
    ids=[
        *("translation", "unspaced", "paragraphs", "sounds", "numbers", "digits", "summaries"),
        *("reading aloud", "naming emoji", "control characters"),
    ],
)
def test_which_rules_apply(pairs, expected):
    assert str(tfm.TextRules.learn(pairs)) == expected


def sources(text, pairs):
    return Sentences([text], tfm.TextRules.learn(pairs)).sources


def test_abbreviations_come_from_the_pairs():
    text = "A dog sees Gov. Tom and Pres. Tom."
    assert len(sources(text, pairs_of("en", "de"))) == 2
    assert len(sources(text, [*pairs_of("en", "de"), *[("She is Pres. Tom.", "Sie.")] * 3])) == 1
    assert len(sources(text, [*pairs_of("en", "de"), *[("A gov is a gov", "Ja")] * 3])) == 3


def test_another_alphabet():
    cyrillic = str.maketrans("abcdefghiklmnoprstuvwy", "абцдефгхиклмнопрстувшы")
    cyrillic |= {ord(chr(old).upper()): chr(new).upper() for old, new in cyrillic.items()}
    pairs = [(s.translate(cyrillic), t) for s, t in pairs_of("en", "de")]
    assert sources("А ДОГ СЕЕС ТОМ. Том ликес Python.", pairs) == [
        "А дог сеес Том.",
        "Том ликес \1.",
    ]


def test_a_corpus_in_lower_case_and_one_with_a_dotless_i():
    lower = [(s.lower(), t) for s, t in pairs_of("en", "de")]
    assert sources("A dog sees Tom. She runs.", lower) == ["a dog sees tom.", "she runs."]
    turkic = [(s.replace("u", "ı"), t) for s, t in pairs_of("en", "de")]
    assert sources("A DOG RINS İN THE PARK.", turkic) == ["A dog rıns in the park."]


def test_an_invisible_character_of_the_pairs_is_kept():
    pairs = [(s.replace(" ", "\u200b "), t) for s, t in pairs_of("en", "de")]
    assert sources("A\u200b d\xadog.", pairs) == ["A\u200b dog."]


def test_a_month_is_translated():
    pairs = [*pairs_of("zh", "en"), *[("她4月跑。", "She runs in April.")] * 15]
    assert sources("她12月跑300米，13月跑。", pairs) == ["她12月跑\1米，\2月跑。"]


def test_stand_ins_are_on_both_sides_and_mostly_by_the_same_word():
    pairs = [*pairs_of("en", "de") * 5, ("🐕 Tom has 12 and 3 balls.", "🐕 Tom hat 3, 120 und 12.")]
    lessons = rules_of("en", "de").training_pairs(pairs)
    assert set(pairs[:-1]) <= set(lessons)
    assert ("Tom has \1 and \2 balls.", "Tom hat \2, 120 und \1.") in lessons
    for pair in lessons:
        source, target = (collections.Counter(re.findall("[\1-\4]", text)) for text in pair)
        assert source == target
    near = [bool(re.search("[\1-\4] Hund", t)) for s, t in lessons if re.search("[\1-\4] dog", s)]
    assert len(near) > 5 and sum(near) > 0.6 * len(near)


def test_rules_that_apply_nothing_leave_the_pairs():
    pairs = [(" A\xad DOG 5. ", "x")]
    assert rules_of("en", "de").applying("none").training_pairs(pairs) == pairs


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([],), "no pairs"), ((["ab"],), "must be .source"), (([("a", "b")], "links"), "no rule 'li")],
)
def test_mistakes(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfm.TextRules.learn(*arguments)


def test_rules_are_left_out_by_name():
    assert str(rules_of("en", "de").without("numbers,spans", "case")) == "sentences,characters"
    with pytest.raises(ValueError, match="no rule 'number'"):
        rules_of("en", "de").without("number")
