"""sentencepiece's tables as arrays that a graph can walk with gathers."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as schema

from keras_tfm.text.normalization import SPACE_MARK, as_table

SOFT_SPACE = 0xFF  # in a piece's bytes, a space that is dropped at the start of a text
_FIRST_CODE = 0x10000  # ids are written as code points from here, which all take four bytes


class Trie(NamedTuple):
    """A double array. From a node's `base`, byte `c` leads to `units[base ^ c]`.

    That unit is `512 * its own base + 256 * (a key ends here) + c`; any other value means there
    is no such edge. A key's value is `-1 - units[base]`. The base `dead` has no edges.
    """

    units: np.ndarray
    root: int
    dead: int


class Rewriting(NamedTuple):
    """Longest-match rules. A key's value is `64 * start + length` of its result in `results`."""

    trie: Trie
    results: np.ndarray


class Vocabulary(NamedTuple):
    trie: Trie  # a piece's value is its id
    scores: np.ndarray
    unknown_score: float
    first_byte_id: int | None
    longest: int  # the most bytes in a piece


def _unpack(blob: bytes) -> tuple[np.ndarray, np.ndarray, bytes]:
    """A compiled rule table: darts-clone's units, which of them are values, and the strings."""
    size = int.from_bytes(blob[:4], "little")
    units = np.frombuffer(blob[4 : 4 + size], "<u4").astype("int64")
    return units, units >= 2**31, blob[4 + size :]


def _trie(units: np.ndarray, is_value: np.ndarray, values: list[int]) -> Trie:
    bases = np.arange(len(units)) ^ (units >> 10 << (units >> 6 & 8))
    packed = bases * 512 + (units & 511)
    packed[is_value] = -1 - np.array(values)
    return Trie(
        np.pad(packed, (0, 256), constant_values=-1).astype("int32"), int(bases[0]), len(units)
    )


def _compiled(rules: dict[str, str]) -> bytes:
    sentencepiece.set_min_log_level(2)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "rules.tsv")
        table.write_text(as_table(rules))
        normalizer = sentencepiece.SentencePieceNormalizer(rule_tsv=str(table))
    spec = schema.NormalizerSpec.FromString(normalizer.serialized_normalizer_spec())
    return spec.precompiled_charsmap


def rewriting(blob: bytes) -> Rewriting:
    """A model without rules gets one that changes nothing."""
    units, is_value, strings = _unpack(blob or _compiled({"a": "a"}))
    starts = (units[is_value] - 2**31).tolist()
    values = [64 * start + strings.index(0, start) - start for start in starts]
    return Rewriting(_trie(units, is_value, values), np.frombuffer(strings, "uint8"))


def parse(proto: bytes) -> schema.ModelProto:
    return schema.ModelProto.FromString(proto)


def vocabulary(model: schema.ModelProto) -> Vocabulary:
    """Has sentencepiece build the trie, by compiling the pieces as rules that give their ids."""
    normal = {id_: p for id_, p in enumerate(model.pieces) if p.type == p.NORMAL}
    rules = {p.piece.replace(SPACE_MARK, " "): chr(_FIRST_CODE + id_) for id_, p in normal.items()}
    units, is_value, strings = _unpack(_compiled(rules))
    starts = (units[is_value] - 2**31).tolist()
    ids = [ord(strings[start : start + 4].decode()) - _FIRST_CODE for start in starts]
    return Vocabulary(
        _trie(units, is_value, ids),
        np.array([p.score for p in model.pieces], "float32"),
        min(p.score for p in normal.values()) - 10,
        next((id_ for id_, p in enumerate(model.pieces) if p.type == p.BYTE), None),
        max(len(piece.encode()) for piece in rules),
    )


def piece_bytes(model: schema.ModelProto) -> tuple[np.ndarray, np.ndarray]:
    """What all ids decode to, end to end, and where each starts; one more marks the end."""
    texts = []
    for p in model.pieces:
        if p.type == p.BYTE:  # 0xFE is as invalid in UTF-8 as the 0xFF that it stands in for
            texts.append(bytes([min(int(p.piece[1:-1], 16), SOFT_SPACE - 1)]))
        elif p.type in (p.NORMAL, p.UNUSED):
            texts.append(p.piece.encode().replace(SPACE_MARK.encode(), bytes([SOFT_SPACE])))
        else:
            texts.append(model.trainer_spec.unk_surface.encode() if p.type == p.UNKNOWN else b"")
    starts = np.cumsum([0, *map(len, texts)]).astype("int32")
    return np.frombuffer(b"".join(texts), "uint8"), starts


def taken_apart(proto: bytes) -> dict[str, bytes]:
    """A model as the large arrays that a graph holds too, and a `rest`."""
    model = parse(proto)
    pieces, starts = piece_bytes(model)
    arrays = {"pieces": pieces, "starts": starts}
    arrays["scores"] = np.array([p.score for p in model.pieces], "float32")
    for piece in (p for p in model.pieces if p.type == p.NORMAL):
        piece.Clear()
    if blob := model.normalizer_spec.precompiled_charsmap:
        trie, arrays["results"] = rewriting(blob)
        arrays["units"] = trie.units[: trie.dead]
        model.normalizer_spec.ClearField("precompiled_charsmap")
    return {name: x.tobytes() for name, x in arrays.items()} | {"rest": model.SerializeToString()}


def put_together(parts: dict[str, bytes]) -> bytes:
    """The inverse of `taken_apart`."""
    model, starts = parse(parts["rest"]), np.frombuffer(parts["starts"], "int32").tolist()
    for id_, score in enumerate(np.frombuffer(parts["scores"], "float32").tolist()):
        if not (piece := model.pieces[id_]).piece:
            text = parts["pieces"][starts[id_] : starts[id_ + 1]]
            piece.piece = text.replace(bytes([SOFT_SPACE]), SPACE_MARK.encode()).decode()
            piece.score = score
    if "units" in parts:
        packed = np.frombuffer(parts["units"], "int32").astype("int64")
        edges = (packed >> 9 ^ np.arange(len(packed))) << 10 | packed & 511
        units = np.where(packed < 0, (-1 - packed) // 64 + 2**31, edges).astype("<u4").tobytes()
        blob = len(units).to_bytes(4, "little") + units + parts["results"]
        model.normalizer_spec.precompiled_charsmap = blob
    return model.SerializeToString()
