"""T5 and Marian as options of `Transformer`, and the names that they give its weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_tfm.backend import to_numpy
from keras_tfm.ids import SpecialIds
from keras_tfm.interop.hub import Repository, Weights
from keras_tfm.interop.vocabularies import tokenizer_of
from keras_tfm.layers.positions import sinusoid
from keras_tfm.layers.sublayers import tanh_gelu
from keras_tfm.models.stacks import Stack
from keras_tfm.text.tokenizer import Tokenizer

Named = Iterator[tuple[keras.layers.Layer, str]]  # layers, with the start of their weights' names

_ACTIVATIONS = {
    **{"relu": "relu", "gelu": "gelu", "silu": "silu", "swish": "silu"},
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), tanh_gelu),
}


@dataclass(frozen=True)
class Config:
    owner: str
    values: dict[str, Any]

    def get(self, key: str, default: Any) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    def __getitem__(self, key: str) -> Any:
        if self.values.get(key) is None:
            raise ValueError(f"The config of {self.owner} lacks `{key}`.")
        return self.values[key]

    def require(self, **implemented: Any) -> None:
        """Refuses any other value for those keys."""
        for key, value in implemented.items():
            if self.get(key, value) not in (value, []):
                raise self.refusal(key, repr(value))

    def refusal(self, key: str, implemented: str) -> ValueError:
        return ValueError(
            f"{self.owner} has `{key}` = {self.values.get(key)!r:.60}, which keras-tfm does not "
            f"implement; it needs {implemented}."
        )

    def activation(self, key: str, name: str) -> Any:
        if name not in _ACTIVATIONS:
            raise self.refusal(key, f"one of {', '.join(_ACTIVATIONS)}")
        return _ACTIVATIONS[name]

    @property
    def special_ids(self) -> SpecialIds:
        pad = self["pad_token_id"]
        ids = pad, self.get("decoder_start_token_id", pad), *np.ravel(self["eos_token_id"]).tolist()
        if len(ids) > 3:
            raise self.refusal("eos_token_id", "one id")
        return SpecialIds(*ids)


class Family:
    """`tables` names the embeddings: the shared one, the source's, the target's, the output's."""

    tables: tuple[str, str, str, str]
    architecture: str

    def __init__(self, config: Config) -> None:
        self.config = config

    def options(self) -> dict[str, Any]:
        raise NotImplementedError

    def tokenizers(self, files: Repository, sizes: tuple[int, int]) -> tuple[Tokenizer, Tokenizer]:
        raise NotImplementedError

    def layers(self, side: str, stack: Stack) -> Named:
        raise NotImplementedError

    def load_the_rest(self, weights: Weights, stacks: dict[str, Stack]) -> None:
        raise NotImplementedError

    def translates(self, prefix: str) -> bool:
        return True

    def doubt_about(self, prefix: str) -> str:
        return ""


class T5(Family):
    architecture = "T5ForConditionalGeneration"
    tables = "shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head"

    def options(self) -> dict[str, Any]:
        config = self.config
        network = config.get("feed_forward_proj", "relu")
        activation = "gelu_new" if network == "gated-gelu" else network.removeprefix("gated-")
        return {
            "hidden_dim": config["d_model"],
            "num_layers": config["num_layers"],
            "num_decoder_layers": config.get("num_decoder_layers", None),
            "num_heads": config["num_heads"],
            "intermediate_dim": config["d_ff"],
            "dropout": config.get("dropout_rate", 0.1),
            "activation": config.activation("feed_forward_proj", activation),
            "gated": network.startswith("gated-"),
            "normalization": "rms",
            "layer_norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
            "use_bias": False,
            "attention": {"key_dim": config["d_kv"], "scale": 1.0},
            "positions": "relative",
            "relative_buckets": config.get("relative_attention_num_buckets", 32),
            "relative_max_distance": config.get("relative_attention_max_distance", 128),
            "scale_embeddings": False,
        }

    def tokenizers(self, files: Repository, sizes: tuple[int, int]) -> tuple[Tokenizer, Tokenizer]:
        shared = tokenizer_of(files.path("spiece.model"), None, sizes[0], self.config.special_ids)
        return shared, shared

    def layers(self, side: str, stack: Stack) -> Named:
        yield stack.norm, f"{side}.final_layer_norm"
        for number, block in enumerate(stack.blocks):
            parts = [(block.self_attention, block.self_residual, "SelfAttention")]
            if side == "decoder":
                parts.append((block.cross_attention, block.cross_residual, "EncDecAttention"))
            parts.append((block.feed_forward, block.feed_forward_residual, "DenseReluDense"))
            for place, (layer, residual, name) in enumerate(parts):
                start, denses = f"{side}.block.{number}.layer.{place}", ["q", "k", "v", "o"]
                if layer is block.feed_forward:
                    denses = ["wi_0", "wi_1", "wo"] if block.gated else ["wi", "wo"]
                yield residual.norm, f"{start}.layer_norm"
                yield from _denses(layer, [f"{start}.{name}.{x}" for x in denses])

    def load_the_rest(self, weights: Weights, stacks: dict[str, Stack]) -> None:
        bias = "{}.block.0.layer.{}Attention.relative_attention_bias.weight".format
        for side, stack in stacks.items():
            assert stack.bias is not None
            stack.bias.table.assign(weights.take(bias(side, "0.Self")).T)
        list(weights.take_all(bias("decoder", "1.EncDec")))  # which no T5 has ever read

        # The first T5 scales what its tied output reads. That is a gain of the last norm.
        is_tied = self.config.get("tie_word_embeddings", True)
        if self.config.get("scale_decoder_outputs", is_tied):
            gain = stacks["decoder"].norm.scale  # type: ignore[union-attr]
            gain.assign(gain * self.config["d_model"] ** -0.5)

    def translates(self, prefix: str) -> bool:
        return "translat" in prefix.lower()

    def doubt_about(self, prefix: str) -> str:
        """The first T5 knows only its own tasks, where Flan follows any instruction."""
        tasks = [x.get("prefix", "") for x in self.config.get("task_specific_params", {}).values()]
        is_known = prefix.strip() in map(str.strip, tasks)
        if is_known or not tasks or not self.config.get("tie_word_embeddings", True):
            return ""
        return f"names the prefixes {tasks}, and may not know what to do with {prefix!r}."


class Marian(Family):
    architecture = "MarianMTModel"
    tables = "model.shared", "model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head"

    def options(self) -> dict[str, Any]:
        config = self.config
        config.require(
            decoder_attention_heads=config["encoder_attention_heads"],
            decoder_ffn_dim=config["encoder_ffn_dim"],
            normalize_before=False,
            normalize_embedding=False,
            add_final_layer_norm=False,
            static_position_embeddings=True,
        )
        activation = config.get("activation_function", "gelu")
        return {
            "hidden_dim": config["d_model"],
            "num_layers": config["encoder_layers"],
            "num_decoder_layers": config["decoder_layers"],
            "num_heads": config["encoder_attention_heads"],
            "intermediate_dim": config["encoder_ffn_dim"],
            "dropout": config.get("dropout", 0.1),
            "activation": config.activation("activation_function", activation),
            "normalize_first": False,
            "positions": "halves",
            "scale_embeddings": config.get("scale_embedding", False),
            "logit_bias": True,
        }

    def tokenizers(self, files: Repository, sizes: tuple[int, int]) -> tuple[Tokenizer, Tokenizer]:
        is_separate = files.json("tokenizer_config.json", required=False).get("separate_vocabs")
        ours, special = files.json("vocab.json"), self.config.special_ids
        theirs = files.json("target_vocab.json") if is_separate else ours
        return (
            tokenizer_of(files.path("source.spm"), ours, sizes[0], special, reads_tags=True),
            tokenizer_of(files.path("target.spm"), theirs, sizes[1], special, strips=True),
        )

    def layers(self, side: str, stack: Stack) -> Named:
        for number, block in enumerate(stack.blocks):
            start = f"model.{side}.layers.{number}"
            parts = {"self_attn": (block.self_attention, block.self_residual)}
            if side == "decoder":
                parts["encoder_attn"] = block.cross_attention, block.cross_residual
            for name, (layer, residual) in parts.items():
                yield residual.norm, f"{start}.{name}_layer_norm"
                yield from _denses(
                    layer, [f"{start}.{name}.{x}_proj" for x in ("q", "k", "v", "out")]
                )
            yield block.feed_forward_residual.norm, f"{start}.final_layer_norm"
            yield from _denses(block.feed_forward, [f"{start}.fc1", f"{start}.fc2"])

    def load_the_rest(self, weights: Weights, stacks: dict[str, Stack]) -> None:
        for bias in weights.take_all("final_logits_bias"):
            stacks["decoder"].table.bias.set_weights([bias[0]])
        for table in weights.take_all(*(f"model.{x}.embed_positions.weight" for x in stacks)):
            ours = sinusoid(np.arange(len(table)), table.shape[1], 10_000, interleave=False)
            if not np.allclose(table, to_numpy(ours), atol=0.01):
                raise ValueError(
                    f"The positions of {self.config.owner} are not Marian's sinusoids."
                )


FAMILIES: dict[str, type[Family]] = {"t5": T5, "marian": Marian}


def _denses(layer: Any, names: list[str]) -> Named:
    denses = [x for x in layer.sublayers if isinstance(x, keras.layers.Dense)]
    return zip(denses, names, strict=True)
