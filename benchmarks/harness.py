"""Times contestants in turn, each in a process of its own, and prints how they compare."""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

MODEL = Path(__file__).parent.parent / "saved_models" / "en_de.keras"


@dataclass
class Contestant:
    """`entry` is "module.function". It sets up, and returns work that returns its unit count."""

    name: str
    entry: str
    arguments: dict = field(default_factory=dict)
    backend: str = "tensorflow"

    def start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, __file__, self.entry, json.dumps(self.arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"KERAS_BACKEND": self.backend, "TF_CPP_MIN_LOG_LEVEL": "3"},
        )
        self.rates: list[float] = []

    def ask(self) -> None:
        print(file=self.process.stdin, flush=True)

    def answer(self) -> dict:
        for line in self.process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        raise RuntimeError(f"{self.name} failed.")


def contest(
    title: str, unit: str, contestants: list[Contestant], rounds: int, together: bool = False
) -> float:
    """The first contestant is ours; returns its rate. `together` warms all up at once."""
    first_runs = {}
    for contestant in contestants:
        contestant.start()
        contestant.ask()
        if not together:
            first_runs[contestant.name] = contestant.answer()
    for contestant in contestants:
        if together:
            first_runs[contestant.name] = contestant.answer()
    peaks = {}
    for _ in range(rounds):
        for contestant in contestants:
            contestant.ask()
            result = contestant.answer()
            contestant.rates.append(result["units"] / result["seconds"])
            peaks[contestant.name] = result["peak"]

    print(
        f"\n### {title}\n\n| | {unit} | We are faster by | First run (s) | Of it, "
        "compiling (s) | Peak GB |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    for contestant in contestants:
        contestant.process.communicate()
        first, rate = first_runs[contestant.name], statistics.median(contestant.rates)
        ratios = [
            ours / theirs
            for ours, theirs in zip(contestants[0].rates, contestant.rates, strict=True)
        ]
        ratio = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        cells = [
            contestant.name,
            f"{rate:,.0f}",
            "" if contestant is contestants[0] else ratio,
            f"{first['seconds']:.1f}",
            f"{max(first['seconds'] - first['units'] / rate, 0):.1f}",
            f"{peaks[contestant.name] / 1e9:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return statistics.median(contestants[0].rates)


def read_multi30k(folder: str, part: str) -> list[list[str]]:
    return [
        Path(folder, f"{part}.{side}").read_text("utf-8").split("\n")[:-1] for side in ("en", "de")
    ]


def _serve(entry: str, arguments: str) -> None:
    module, function = entry.split(".")
    work = getattr(importlib.import_module(module), function)(**json.loads(arguments))
    for _ in sys.stdin:
        start = time.perf_counter()
        units = work()
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"units": units, "seconds": seconds, "peak": peak}), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
