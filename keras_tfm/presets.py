"""The sizes that `from_preset` and the `train` command know by name."""

from typing import Any

_PAPER = {"num_layers": 6, "normalize_first": False}
PRESETS: dict[str, dict[str, Any]] = {
    "quick": {
        "hidden_dim": 128,
        "num_layers": 4,
        "num_decoder_layers": 2,
        "num_heads": 4,
        "intermediate_dim": 512,
        "normalization": "rms",
        "use_bias": False,
        "attention": {"rotary_wavelength": 1000},
    },
    "tiny": {"hidden_dim": 128, "num_layers": 4, "num_heads": 4, "intermediate_dim": 256},
    "small": {"hidden_dim": 256, "num_layers": 3, "num_heads": 4, "intermediate_dim": 1024},
    "base": _PAPER | {"hidden_dim": 512, "num_heads": 8, "intermediate_dim": 2048, "dropout": 0.1},
    "big": _PAPER | {"hidden_dim": 1024, "num_heads": 16, "intermediate_dim": 4096, "dropout": 0.3},
}


def check_preset(name: str, value: str) -> None:
    if value not in PRESETS:
        raise ValueError(f"`{name}` must be one of {list(PRESETS)}; got {value!r}.")
