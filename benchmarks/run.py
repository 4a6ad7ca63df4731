"""`make bench`: runs keras-tfm and its peers in turn, and prints Markdown tables."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chores
import quality
from decoding import T5, T5_PREFIX
from harness import MODEL, Contestant, contest

HERE = Path(__file__).parent
SUITES = (
    *("quality", "tiny", "base", "first-epoch", "losses", "layers"),
    *("phone", "t5", "browser", "live", "prompts", "chores"),
)
PEERS = (
    "keras-nlp, TensorFlow",
    "keras-nlp, TensorFlow with XLA",
    "keras-nlp, JAX",
    "torch",
    "torch.compile",
)


def training(args, size, batches, peers):
    gpu = args.gpu
    dtype, backend = ("mixed_bfloat16", "jax") if gpu else ("float32", "tensorflow")
    batch_tokens = 2048 if size == "base" and not gpu else 4096
    shared = {
        "data": args.data,
        "size": size,
        "batch_tokens": batch_tokens,
        "batches": batches,
        "dtype": dtype,
    }
    everyone = {
        "keras-nlp, TensorFlow": ("training.keras_nlp", shared | {"xla": False}),
        "keras-nlp, TensorFlow with XLA": ("training.keras_nlp", shared | {"xla": True}),
        "keras-nlp, JAX": ("training.keras_nlp", shared | {"xla": True}, "jax"),
        "torch": ("training.torch_transformer", shared | {"compiled": False}, "torch"),
        "torch.compile": ("training.torch_transformer", shared | {"compiled": True}, "torch"),
    }
    chosen = [
        name
        for name in everyone
        if name in peers and name not in args.without and not (gpu and "TensorFlow" in name)
    ]
    contestants = [
        Contestant("keras-tfm", "training.ours", shared, backend),
        *(Contestant(name, *everyone[name]) for name in chosen),
        Contestant(
            "Matrix-product limit",
            "training.matrix_products",
            {"size": size, "dtype": dtype},
            backend,
        ),
    ]
    title = f"`fit`, {size}, {dtype}, " + (f"{batches} batches" if batches else "whole epochs")
    contest(title, "Tokens/s", contestants, args.rounds, together=gpu)


def losses(args):
    for backend in ("tensorflow", "torch"):
        contestants = [
            Contestant(
                f"{name}, {size:,} ids",
                "losses.stepping",
                {"loss": loss, "vocabulary_size": size},
                backend,
            )
            for name, loss, size in (
                ("`TokenLoss`", "exact", 64_000),
                ("Keras's loss", "keras", 64_000),
                ("`SampledTokenLoss`", "sampled", 64_000),
                ("`TokenLoss`", "exact", 6400),
            )
        ]
        contest(f"A step of `tiny` on {backend}", "Tokens/s", contestants, args.rounds)


def exported(folder, t5=False):
    """The int8 file for each beam size."""

    def export(beam_size):
        path = f"{folder}/beam{beam_size}.tflite"
        model = [T5, path, "--prefix", T5_PREFIX] if t5 else [MODEL, path]
        options = ["--quantize", "int8", "--beam-size", str(beam_size)]
        subprocess.run([sys.executable, "-m", "keras_tfm", "export", *model, *options], check=True)
        return beam_size, path

    with ThreadPoolExecutor() as pool:
        return dict(pool.map(export, (1, 4)))


def browser(args):
    with tempfile.TemporaryDirectory() as folder:
        for beam_size, path in exported(folder).items():
            shared = {"data": args.data, "sentences": 200, "path": path}
            contestants = [
                Contestant("Chromium, WebAssembly", "browser.in_chromium", shared),
                Contestant("The desktop runtime", "decoding.signature", shared | {"at_once": 1}),
            ]
            contest(f"int8, beam {beam_size}, 1 at a time", "Sentences/s", contestants, args.rounds)


def phone(args, t5=False):
    few, many = (16, 128) if t5 else (200, 1000)
    with tempfile.TemporaryDirectory() as folder:
        for beam_size, path in exported(folder, t5).items():
            for sentences, at_once in ((few, 1), (many, many)):
                shared = {"data": args.data, "sentences": sentences, "at_once": at_once}
                ours, peer = shared | {"path": path}, shared | {"beam_size": beam_size, "t5": t5}
                contestants = [
                    Contestant("LiteTranslator, int8", "decoding.lite", ours),
                    Contestant("CTranslate2, int8", "decoding.ctranslate2_int8", peer),
                ]
                if at_once == 1 and not t5:  # For a large file, that is what LiteTranslator runs.
                    contestants.append(Contestant("`translate` alone", "decoding.signature", ours))
                title = f"{'t5-small' if t5 else 'en_de'}, beam {beam_size}, {at_once} at a time"
                contest(title, "Sentences/s", contestants, args.rounds)


def live(args):
    for sentences, at_once in ((128, 1), (512, 64)):
        shared = {"data": args.data, "sentences": sentences, "at_once": at_once}
        contestants = [
            Contestant("keras-tfm, TensorFlow", "decoding.live", shared),
            Contestant("keras-tfm, JAX", "decoding.live", shared, "jax"),
            Contestant("keras-tfm, torch", "decoding.live", shared, "torch"),
            Contestant("keras-hub BART, TensorFlow", "decoding.keras_hub_bart", shared),
            Contestant("keras-hub BART, JAX", "decoding.keras_hub_bart", shared, "jax"),
        ]
        contest(
            f"`translate`, greedy, {at_once} at a time", "Sentences/s", contestants, args.rounds
        )


def prompts(args):
    shared = {"rows": 1, "prompt": 512}
    contestants = [
        Contestant("The prompt and one new token", "prompts.generating", shared | {"steps": 1}),
        Contestant("A forward pass", "prompts.forward_pass", shared | {"xla": False}),
        Contestant("A forward pass with XLA", "prompts.forward_pass", shared | {"xla": True}),
    ]
    contest("A prompt of 512 tokens", "Prompts/s", contestants, args.rounds)
    for rows, prompt, steps in ((1, 16, 64), (1, 16, 250), (1, 512, 32), (16, 16, 64)):
        shared = {"rows": rows, "prompt": prompt, "steps": steps}
        contestants = [
            Contestant("keras-tfm, TensorFlow", "prompts.generating", shared),
            Contestant("keras-tfm, JAX", "prompts.generating", shared, "jax"),
            Contestant("keras-hub GPT-2, TensorFlow", "prompts.keras_hub_gpt2", shared),
            Contestant("keras-hub GPT-2, JAX", "prompts.keras_hub_gpt2", shared, "jax"),
        ]
        title = f"`generate`, greedy, {rows} at a time, {steps} tokens after {prompt}"
        contest(title, "Tokens/s", contestants, args.rounds)


def layers():
    for backend in ("tensorflow", "jax", "torch"):
        environment = os.environ | {"KERAS_BACKEND": backend}
        subprocess.run([sys.executable, HERE / "layers.py"], env=environment, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", help="a folder with Multi30k's train.en, train.de, val.en and val.de"
    )
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES, help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each contestant")
    parser.add_argument(
        "--without",
        nargs="+",
        default=[],
        metavar="PEER",
        choices=PEERS,
        help=f"training peers to leave out, of {PEERS}",
    )
    parser.add_argument(
        "--gpu", action="store_true", help="train on whole epochs, in bfloat16, on JAX"
    )
    parser.add_argument(
        "--minutes",
        nargs="+",
        type=float,
        default=[3, 4, 5, 7],
        help="our runs in `quality`, until one is as good as the peer's ten minutes",
    )
    args = parser.parse_args()
    suites = {
        "quality": lambda: quality.main(args.data, 10, args.minutes),
        "tiny": lambda: training(args, "tiny", None if args.gpu else 8, PEERS),
        "base": lambda: training(args, "base", None if args.gpu else 3, PEERS),
        "first-epoch": lambda: training(args, "tiny", None, PEERS[:1]),
        "phone": lambda: phone(args),
        "t5": lambda: phone(args, t5=True),
        "browser": lambda: browser(args),
        "live": lambda: live(args),
        "prompts": lambda: prompts(args),
        "losses": lambda: losses(args),
        "layers": layers,
        "chores": lambda: chores.main(args.data),
    }
    for name in args.suites:
        suites[name]()


if __name__ == "__main__":
    main()
