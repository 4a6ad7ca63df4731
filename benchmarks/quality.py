"""Time to quality: how soon `keras-tfm train` has the validation loss of keras-nlp's blocks.

The peer trains for a fixed time, with our vocabulary, optimizer, schedule and loss.
"""

import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import read_multi30k

VOCABULARY = 8500
PEER_BATCH_TOKENS = 2048
PEER_STEPS = 3000  # about as many as it takes; they set its rate, its decay and the warm-up's share


def sorted_batches(pairs):
    """For ever: each epoch sorts anew by length, and shuffles the batches."""
    import keras_tfm as tfm

    def length(pair):
        return max(map(len, pair)) + 1

    chance = random.Random(0)
    while True:
        batches = [[]]
        for pair in sorted(chance.sample(pairs, len(pairs)), key=length):
            if (len(batches[-1]) + 1) * length(pair) > PEER_BATCH_TOKENS:
                batches.append([])
            batches[-1].append(pair)
        chance.shuffle(batches)
        yield from (tfm.pad_pairs(*zip(*batch, strict=True)) for batch in batches)


def train_peer(data, seconds):
    import keras
    import tensorflow as tf
    from training import keras_nlp_model

    import keras_tfm as tfm
    from keras_tfm.backend.processor import keeping_memory
    from keras_tfm.recipes.objective import optimizer_for
    from keras_tfm.recipes.recipe import Circumstances, complete

    sources, targets = read_multi30k(data, "train")
    texts = itertools.chain.from_iterable(zip(sources, targets, strict=True))
    tokenizer = tfm.Tokenizer.train(texts, VOCABULARY)
    pairs = list(zip(tokenizer.encode(sources), tokenizer.encode(targets), strict=True))
    given = Circumstances(len(pairs), sum(len(x) + 1 for _, x in pairs), VOCABULARY, 0, True)
    plan = complete(tfm.Recipe(steps=PEER_STEPS, batch_tokens=PEER_BATCH_TOKENS), 0, given)
    keras.utils.set_random_seed(0)
    model, loss = keras_nlp_model("tiny", VOCABULARY), tfm.TokenLoss(plan.label_smoothing)
    optimizer = optimizer_for(plan)
    optimizer.build(model.trainable_variables)
    ids = tf.TensorSpec((None, None), tf.int32)

    @tf.function(input_signature=[(ids, ids), ids])
    def step(inputs, labels):
        with tf.GradientTape() as tape:
            value = loss(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_variables))

    batches, steps = sorted_batches(pairs), 0
    with keeping_memory():
        step(*next(batches))
        began = time.monotonic()
        while (share := (time.monotonic() - began) / seconds) < 1:
            steps += 1
            optimizer.iterations.assign(min(int(share * PEER_STEPS), PEER_STEPS - 1))  # the clock
            step(*next(batches))
    sides = [tokenizer.encode(side) for side in read_multi30k(data, "val")]
    total = 0.0
    for start in range(0, len(sides[0]), 64):
        inputs, labels = tfm.pad_pairs(*(side[start : start + 64] for side in sides))
        total += float(tfm.TokenLoss(reduction="sum")(labels, model(inputs)))
    return {"loss": total / len(sides[0]), "steps": steps, "parameters": model.count_params()}


def train_ours(data, minutes):
    with tempfile.TemporaryDirectory() as folder:
        files = {"source": "train.en", "target": "train.de"}
        files |= {"validation-source": "val.en", "validation-target": "val.de"}
        command = [sys.executable, "-m", "keras_tfm", "train", "--out", f"{folder}/m.keras"]
        command += [x for flag, name in files.items() for x in (f"--{flag}", Path(data, name))]
        command += ["--minutes", str(minutes), "--vocabulary-size", str(VOCABULARY)]
        began = time.monotonic()
        log = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
        whole = time.monotonic() - began
        return in_a_process("score", data, f"{folder}/m.keras") | {
            "whole": whole,
            "stepping": float(re.search(r"The steps took (\d+)", log)[1]),
            "steps": int(re.search(r"--steps (\d+)", log)[1]),
        }


def score(data, path):
    import keras_tfm as tfm

    translator = tfm.load_translator(path)
    translator.rules = None  # so that it is scored on the very tokens that the peer is
    loss = -translator.score(*read_multi30k(data, "val"), length_penalty=0).mean()
    return {"loss": float(loss), "parameters": translator.model.count_params()}


def in_a_process(function, *arguments):
    command = [sys.executable, __file__, function, json.dumps(arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main(data, peer_minutes, our_minutes):
    """Our runs get longer until one is as good, since a run's rate falls to zero at its end."""
    seconds = 60 * peer_minutes
    peer = in_a_process("train_peer", data, seconds)
    print(
        "\n### Time to quality\n\n| | Parameters | Steps | Nats a sentence | Seconds of steps | "
        "Ratio | Seconds in all | Ratio |\n" + "| --- " * 8 + "|\n"
        f"| keras-nlp | {peer['parameters']:,} | {peer['steps']:,} | {peer['loss']:.2f} | "
        f"{seconds:.0f} | | | |",
        flush=True,
    )
    for minutes in our_minutes:
        ours = train_ours(data, minutes)
        is_as_good = ours["loss"] <= peer["loss"]
        times = (
            f"{ours[name]:.0f} | " + (f"{seconds / ours[name]:.2f}×" if is_as_good else "")
            for name in ("stepping", "whole")
        )
        print(
            f"| `train --minutes {minutes:g}` | {ours['parameters']:,} | {ours['steps']:,} | "
            f"{ours['loss']:.2f} | {' | '.join(times)} |",
            flush=True,
        )
        if is_as_good:
            return


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
