"""Copies weights from a Hugging Face checkpoint into keras-tfm layers."""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer


class Checkpoint:
    def __init__(self, name):
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        weights = load_file(hf_hub_download(name, "model.safetensors"))
        self.weights = {path.removeprefix("model."): value for path, value in weights.items()}

    def load(self, layer, path):
        """A dense layer or a norm. torch stores a kernel transposed."""
        layer.set_weights([self.weights[f"{path}.weight"].T, self.weights[f"{path}.bias"]])

    def load_sublayer(self, sublayer, residual, prefix, denses, norm):
        """An attention or a feed-forward network, whose projections are named in order."""
        weighted = [layer for layer in sublayer.sublayers if layer.weights]
        for layer, name in zip(weighted, denses, strict=True):
            self.load(layer, f"{prefix}.{name}")
        self.load(residual.norm, f"{prefix}.{norm}")
