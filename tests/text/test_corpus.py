import csv
import gzip
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_tfm as tfm

PAIRS = [
    ("Well, hello.", "Na, hallo."),
    ('"Stop!" he said; twice.', '"Halt!", sagte er.'),
    ("One\u2028two\x85three\x0cfour", "Café"),
    ('"Quoted whole."', "我是中国人。"),
]
AS_SAVED = {
    "clean": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
}


def save(name, content):
    content = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def written(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows(rows)
    return buffer.getvalue()


TABLES = {
    "raw.tsv": "".join(f"{a}\t{b}\n" for a, b in PAIRS),
    "third column.txt": "".join(f"{a}\t{b}\tCC-BY 2.0, #1\n" for a, b in PAIRS),
    "spreadsheet.tsv": written(PAIRS, delimiter="\t"),
    "all quoted.tsv.gz": written(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "données.csv": written(PAIRS),
    "semicolons.csv": written([("English", "German"), *PAIRS], delimiter=";"),
    "titled.csv": written([("My corpus", ""), ("source", "target"), *PAIRS]),
    "titled.tsv": "My corpus\nen\tde\n" + "".join(f"{a}\t{b}\n" for a, b in PAIRS),
}


@pytest.mark.parametrize("form", AS_SAVED)
@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(name, form):
    assert list(tfm.read_table(save(name, AS_SAVED[form](TABLES[name])))) == PAIRS


@pytest.mark.parametrize("form", AS_SAVED)
def test_aligned_files_as_people_save_them(form):
    texts = ("".join(f"{pair[side]}\n" for pair in PAIRS) for side in (0, 1))
    paths = map(save, ("a é.en", "a.de.gz"), map(AS_SAVED[form], texts))
    assert list(tfm.read_aligned(*paths)) == PAIRS


sentences = st.text("ab ,;\t\"'é", min_size=1).map(lambda text: f"x1{text}y")


@given(st.lists(st.tuples(sentences, sentences), min_size=3), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(pairs, delimiter):
    path = save("p.csv", written([("en", "de"), *pairs], delimiter=delimiter))
    assert list(tfm.read_table(path)) == pairs


def test_columns_by_name_or_number_and_other_encodings():
    path = save("p.csv", "id,Left,Right\n1,é,b\n2,c,d\n3,e,f\n".encode("utf-16"))
    expected = [("b", "é"), ("d", "c"), ("f", "e")]
    assert list(tfm.read_table(path, ("right", "left"), encoding="utf-16")) == expected
    assert list(tfm.read_table(path, (3, 2), header=True, encoding="utf-16")) == expected
    with pytest.raises(ValueError, match="column 1 holds only numbers"):
        tfm.read_table(path, encoding="utf-16")


def test_a_stray_return_a_blank_side_and_trailing_blanks_shift_nothing(caplog):
    pairs = tfm.read_aligned(save("a", "x\ry\n\nz\n\n\n"), save("b", "1\n2\n3"))
    assert list(pairs) == [("x\ry", "1"), ("z", "3")]
    assert "left out 1 pairs" in caplog.text and "line 2" in caplog.text


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("a\nb\nc\n", "1\n2\n", "a has 3 lines but b has 2"),
        ("a\n\nb\nc\n", "1\n2\n\n3\n", "different places.* a, line 2"),
        (b"ok\ncaf\xe9\n", "1\n2\n", "a, line 2: not utf-8.*--encoding"),
        ("a\n".encode("utf-16"), "1\n", "a, line 1: not utf-8"),
        ("a\n" + "x" * 200_000, "1\n2\n", "a, line 2: longer than"),
        ("", "\n", "empty"),
    ],
    ids=range(6),
)
def test_bad_aligned_files(source, target, message):
    with pytest.raises(ValueError, match=message):
        list(tfm.read_aligned(save("a", source), save("b", target)))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.tsv", "a1\tb1\nc\td\te\nf\tg\n", "line 2: has 3 columns"),
        ("p.tsv", "a1\tb1\nc\nf\tg\n", "line 2: has 1 columns"),
        ("p.csv", 'a1,b1\n"c,d\ne,f\n', "line 2: unbalanced quotes"),
        ("p.txt", "One sentence, alone.\nAnother.\n", "found no columns"),
        ("p.csv", "One.\nTwo.\nThree; four.\nFive.\nSix.\nSeven.\n", "found no columns"),
        ("p.csv", "\n", "empty"),
    ],
)
def test_bad_tables(name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        list(tfm.read_table(save(name, text)))


def test_a_cut_gzip_file():
    Path("p.tsv.gz").write_bytes(gzip.compress(b"a1\tb1\n" * 100)[:-9])
    with pytest.raises(ValueError, match="damaged gzip"):
        list(tfm.read_table("p.tsv.gz"))
