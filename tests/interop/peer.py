"""Writes what transformers makes of a checkpoint, and random Marian ones to begin with.

It runs in a process of its own, so that the tests show that ours needs neither it nor torch.
"""

import json
import pickle
import sys
from pathlib import Path

import sentencepiece
import torch
import transformers

from tests.text.typed import SENTENCES

SIZES = {"d_model": 16, "dropout": 0.0, "max_position_embeddings": 64, "init_std": 0.3}
SIZES |= {f"{side}_layers": depth for side, depth in (("encoder", 2), ("decoder", 1))}
SIZES |= {f"{side}_attention_heads": 2 for side in ("encoder", "decoder")}
SIZES |= {f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")}


def pieces_of(path, texts, **options):
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*texts, "# 1, 2"] * 3),
            model_writer=file,
            vocab_size=70,
            hard_vocab_limit=False,
            character_coverage=1.0,
            minloglevel=2,
            **options,
        )
    model = sentencepiece.SentencePieceProcessor(str(path))
    return [model.id_to_piece(id_) for id_ in range(3, len(model))]


def write_marian(folder, separate):
    source = pieces_of(folder / "source.spm", SENTENCES["en"])
    target = pieces_of(folder / "target.spm", SENTENCES["de"])
    source.remove("▁dog")  # Real vocabularies leave out their rarest pieces.
    size = len({*source, *target})

    def write_ids(name, pieces):
        fillers = [f"▁x{n}" for n in range(size - len(set(pieces)))]
        every = ["</s>", "<unk>", *sorted({*pieces, *fillers}), ">>deu<<", ">>fra<<", "<pad>"]
        (folder / name).write_text(json.dumps({piece: n for n, piece in enumerate(every)}))
        return str(folder / name)

    transformers.MarianTokenizer(
        *(str(folder / f"{side}.spm") for side in ("source", "target")),
        write_ids("vocab.json", source if separate else source + target),
        write_ids("target_vocab.json", target) if separate else None,
        separate_vocabs=separate,
    ).save_pretrained(folder)
    config = transformers.MarianConfig(
        vocab_size=size + 5,
        pad_token_id=size + 4,
        decoder_start_token_id=size + 4,
        scale_embedding=not separate,
        activation_function="relu" if separate else "swish",
        share_encoder_decoder_embeddings=not separate,
        **SIZES,
    )
    model = transformers.MarianMTModel(config)
    model.final_logits_bias.normal_()
    model.final_logits_bias[0, 0] = 3
    settings = {"num_beams": 3, "max_length": 14, "min_length": 5, "no_repeat_ngram_size": 2}
    model.generation_config.update(bad_words_ids=[[size + 4]], **settings)
    return model


def write(kind, folder):
    torch.manual_seed(0)
    model = write_marian(folder, separate=kind == "separate")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight += 0.1 * torch.randn_like(weight) * ("norm" in name or "bias" in name)
    model.save_pretrained(folder)


def expected(name, sources, targets, options):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = model(**batch).logits.numpy()
    labels = batch.pop("labels").numpy()
    ids = model.generate(**batch, num_beams=1, **options)
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    return {"ids": batch.input_ids.numpy(), "labels": labels, "logits": logits, "texts": texts}


if __name__ == "__main__":
    results = []
    for job in json.load(sys.stdin):
        if kind := job.pop("write", None):
            Path(job["name"]).mkdir()
            write(kind, Path(job["name"]))
        results.append(expected(**job))
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
