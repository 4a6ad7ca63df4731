"""Writing systems, known by how Unicode's names for their letters begin."""

import unicodedata

UNSPACED_SCRIPTS = (
    *("CJK", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "TAI", "JAVANESE", "BALINESE"),
)


def script_of(letter: str) -> str:
    name = unicodedata.name(letter, "?").removeprefix("HALFWIDTH ")
    return name.partition(" ")[0].partition("-")[0]
