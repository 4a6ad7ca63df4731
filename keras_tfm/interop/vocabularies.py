"""A checkpoint's sentencepiece model, renumbered so that its ids are the checkpoint's."""

from pathlib import Path

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2 as schema

from keras_tfm.ids import SpecialIds
from keras_tfm.text.normalization import SPACE_MARK
from keras_tfm.text.tokenizer import Tokenizer
from keras_tfm.text.typed.pretrained import TAG

_Piece = schema.ModelProto.SentencePiece


def tokenizer_of(
    path: Path,
    ids: dict[str, int] | None,
    size: int,
    special: SpecialIds,
    reads_tags: bool = False,
    strips: bool = False,
) -> Tokenizer:
    """`ids` is a `vocab.json`; None keeps the model's own."""
    try:
        model = schema.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise ValueError(f"{path} is not a sentencepiece model, or is damaged.") from error
    own = {piece.piece: piece for piece in model.pieces}
    ids = ids or {text: id_ for id_, text in enumerate(own)}
    if not own or max(*ids.values(), *special) >= size:
        raise ValueError(f"The vocabulary of {path} does not fit the model's {size} ids.")

    last_resort = min(piece.score for piece in own.values()) - 10
    pieces = [_Piece(piece=f"<unused {id_}>", type=_Piece.CONTROL) for id_ in range(size)]
    for text, id_ in ids.items():
        if id_ in special:
            pieces[id_].piece = text
        elif reads_tags and TAG.fullmatch(text):  # a word of its own, that beats any other split
            pieces[id_] = _Piece(piece=SPACE_MARK + text, score=0)
        elif text in own:
            pieces[id_] = own[text]
        elif len(text) == 1:  # The other language's characters are read too, as a last resort.
            pieces[id_] = _Piece(piece=text, score=last_resort)
        else:  # Its longer pieces can only be written.
            pieces[id_] = _Piece(piece=text, type=_Piece.UNUSED)
    # These still take part in the splitting, and then become the unknown token.
    pieces += [x for text, x in own.items() if text not in ids and x.type == x.NORMAL]

    renumbered = schema.ModelProto(
        pieces=pieces, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec
    )
    renumbered.trainer_spec.unk_surface = ""
    renumbered.trainer_spec.ClearField("input")
    return Tokenizer(renumbered.SerializeToString(), special, size, strips)
