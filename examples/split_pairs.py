"""Splits a table of pairs so that no sentence of either language is in two parts.

Tatoeba lists several translations of one sentence, so a split by line would test on
sentences that were trained on. Writes train.tsv, validation.tsv and test.tsv.
"""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path

import keras_tfm as tfm


def groups(pairs: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    """Pairs that are linked by a shared sentence, whatever its case and punctuation."""
    leader: dict[str, str] = {}

    def find(sentence: str) -> str:
        key = "".join(filter(str.isalnum, sentence.casefold()))
        while leader.setdefault(key, key) != key:
            key = leader[key]
        return key

    for source, target in pairs:
        leader[find(source)] = find(target)
    linked = defaultdict(list)
    for pair in pairs:
        linked[find(pair[0])].append(pair)
    return list(linked.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--test", type=int, default=1000, help="pairs; validation has half as many")
    args = parser.parse_args()

    remaining = groups(list(tfm.read_table(args.table)))
    random.Random(0).shuffle(remaining)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, size in (
        ("test", args.test),
        ("validation", args.test // 2),
        ("train", float("inf")),
    ):
        rows: list[tuple[str, str]] = []
        while remaining and len(rows) < size:
            rows += remaining.pop()
        with open(args.folder / f"{name}.tsv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(rows)
        print(f"{name}.tsv: {len(rows):,} pairs")


if __name__ == "__main__":
    main()
