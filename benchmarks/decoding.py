"""Contestants in decoding: the shipped English-German model on real sentences."""

import tempfile
from pathlib import Path

import numpy as np
from harness import MODEL, read_multi30k
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

import keras_tfm as tfm
from keras_tfm.cores import usable_cores
from keras_tfm.runtime.interpreters import open_interpreter

T5, T5_PREFIX = "google-t5/t5-small", "translate English to German: "


def translating(translate, data, sentences, at_once):
    sources = read_multi30k(data, "val")[0][:sentences]

    def work():
        for start in range(0, sentences, at_once):
            translate(sources[start : start + at_once])
        return sentences

    return work


def lite(data, sentences, at_once, path):
    return translating(tfm.LiteTranslator(path).translate, data, sentences, at_once)


def signature(data, sentences, at_once, path):
    """The file alone, as an app runs it."""
    run = open_interpreter(Path(path).read_bytes()).get_signature_runner("translate")

    def translate(texts):
        return [run(text=np.frombuffer(x.encode(), "uint8"))["text"].tobytes() for x in texts]

    return translating(translate, data, sentences, at_once)


def live(data, sentences, at_once):
    translator = tfm.load_translator(MODEL)
    return translating(
        lambda texts: translator.translate(texts, beam_size=1), data, sentences, at_once
    )


def to_ctranslate2(translator, folder):
    from ctranslate2.specs import TransformerSpec

    model, config = translator.model, translator.model.get_config()
    spec = TransformerSpec.from_config(config["num_layers"], config["num_heads"], pre_norm=True)

    def linear(target, *denses):
        kernels, biases = zip(*(dense.get_weights() for dense in denses), strict=True)
        target.weight, target.bias = np.concatenate(kernels, 1).T.copy(), np.concatenate(biases)

    def norm(target, layer):
        target.gamma, target.beta = layer.get_weights()

    (table,) = model.get_layer("embedding").get_weights()
    positions = tfm.SinusoidalPositionEmbedding()(np.zeros((1, 512, table.shape[1]), "float32"))
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table
    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = np.array(positions[0])
        norm(stack.layer_norm, model.get_layer(f"{name}_norm"))
        for index, layer in enumerate(stack.layer):
            block = model.get_layer(f"{name}_{index}")
            own = block.self_attention
            linear(layer.self_attention.linear[0], own.query_dense, own.key_dense, own.value_dense)
            linear(layer.self_attention.linear[1], own.output_dense)
            norm(layer.self_attention.layer_norm, block.self_residual.norm)
            linear(layer.ffn.linear_0, block.feed_forward.intermediate_dense)
            linear(layer.ffn.linear_1, block.feed_forward.output_dense)
            norm(layer.ffn.layer_norm, block.feed_forward_residual.norm)
            if name == "decoder":
                cross = block.cross_attention
                linear(layer.attention.linear[0], cross.query_dense)
                linear(layer.attention.linear[1], cross.key_dense, cross.value_dense)
                linear(layer.attention.linear[2], cross.output_dense)
                norm(layer.attention.layer_norm, block.cross_residual.norm)
    pieces = translator.tokenizer.pieces(range(len(table)))
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(folder)


def ctranslate2_int8(data, sentences, at_once, beam_size, t5):
    import ctranslate2

    with tempfile.TemporaryDirectory() as folder:
        if t5:
            processor = SentencePieceProcessor(hf_hub_download(T5, "spiece.model"))
            converter = ctranslate2.converters.TransformersConverter(T5)
            converter.convert(folder, quantization="int8", force=True)
        else:
            translator = tfm.load_translator(MODEL)
            processor = translator.tokenizer.processor
            to_ctranslate2(translator, folder)
        # Two threads within one product are much slower than two batches at a time.
        threads = {"intra_threads": 1, "inter_threads": 1 if at_once == 1 else usable_cores()}
        engine = ctranslate2.Translator(folder, compute_type="int8", **threads)
    prefix, end = (T5_PREFIX, ["</s>"]) if t5 else ("", [])

    def translate(texts):
        pieces = [processor.encode(prefix + text, out_type=str) + end for text in texts]
        results = engine.translate_batch(pieces, beam_size=beam_size, max_batch_size=32)
        return [processor.decode(result.hypotheses[0]) for result in results]

    assert translate(["A dog runs."])[0].startswith("Ein Hund"), "the weights were copied wrongly"
    return translating(translate, data, sentences, at_once)


def keras_hub_bart(data, sentences, at_once):
    """BART of our size with random weights, on ids, for as many steps as our translations take."""
    import keras_hub

    translator = tfm.load_translator(MODEL)
    config, texts = translator.model.get_config(), read_multi30k(data, "val")[0][:sentences]
    sizes = ("vocabulary_size", "num_layers", "num_heads", "hidden_dim", "intermediate_dim")
    backbone = keras_hub.models.BartBackbone(
        **{name: config[name] for name in sizes}, max_sequence_length=128
    )
    model = keras_hub.models.BartSeq2SeqLM(backbone, preprocessor=None)
    model.compile(sampler="greedy", jit_compile=True)

    # Each batch's longest source and translation, averaged, so that it compiles one shape.
    sides = (
        translator.tokenizer.encode(x) for x in (texts, translator.translate(texts, beam_size=1))
    )
    source_length, steps = (
        round(np.reshape([len(ids) + 1 for ids in side], (-1, at_once)).max(axis=1).mean())
        for side in sides
    )
    inputs = {
        "encoder_token_ids": np.full((at_once, source_length), 5, "int32"),
        "encoder_padding_mask": np.ones((at_once, source_length), bool),
        "decoder_token_ids": np.full((at_once, steps + 1), 2, "int32"),
        "decoder_padding_mask": np.tile(np.arange(steps + 1) == 0, (at_once, 1)),
    }
    return translating(
        lambda _: model.generate(inputs, stop_token_ids=None), data, sentences, at_once
    )
