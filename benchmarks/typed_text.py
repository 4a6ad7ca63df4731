"""How a translator does on test sentences that are changed as people would type them."""

import argparse
import random
import re
import time

import keras_tfm as tfm

INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u2060\ufeff"
EMOJI = "🐕", "😀", "👍🏽", "❤\ufe0f", "👨\u200d👩\u200d👧", "🇩🇪"
LINKS = "https://example.com/a/b?c={}", "www.example.org/page{}", "name{}@example.com"


class Trial:
    def __init__(self, translator, pairs):
        self.translator, self.chance = translator, random.Random(0)
        self.sources, self.references = map(list, zip(*pairs, strict=True))
        self.space = " " * (sum(" " in text for text in self.sources) > len(pairs) / 2)
        self.plain = self.translate(self.sources)

    def translate(self, texts):
        return [best.text for (best,) in self.translator.candidates(texts, n_best=1)]

    def share(self, texts, change=str):
        """Of the plain sentences' BLEU."""
        references = list(map(change, self.references))
        ours, plain = (
            tfm.score_translations(map(change, x), references).bleu for x in (texts, self.plain)
        )
        return ours / plain

    def paragraphs(self, only_ended):
        """A caption without a last stop cannot be told from the beginning of the next."""
        ended = [n for n, x in enumerate(self.sources) if re.search(r"[.!?。！？]\W?$", x)]
        kept = ended if only_ended else range(len(self.sources))

        def joined(texts, space):
            return [space.join(texts[n] for n in kept[i : i + 4]) for i in range(0, len(kept), 4)]

        references = joined(self.references, " ")
        whole = self.translate(joined(self.sources, self.space))
        ours, plain = (
            tfm.score_translations(x, references) for x in (whole, joined(self.plain, " "))
        )
        return ours.bleu / plain.bleu

    def cased(self, change):
        return self.share(self.translate(list(map(change, self.sources))), str.lower)

    def invisible(self):
        def hidden(text):
            place = self.chance.randint(0, len(text))
            return text[:place] + self.chance.choice(INVISIBLE) + text[place:]

        return self.share(self.translate(list(map(hidden, self.sources))))

    def added(self, draw):
        """Before any word. The shares that are kept and placed, and the share of the BLEU."""
        spans, texts = [], []
        for source in self.sources:
            words = source.split() if self.space else list(source)
            spans.append(draw())
            is_link = "example" in spans[-1]
            words.insert(
                self.chance.randrange(len(words)), f" {spans[-1]} " if is_link else spans[-1]
            )
            texts.append(self.space.join(words))
        found = [best for (best,) in self.translator.candidates(texts, n_best=1)]
        kept = [
            x.text.count(s) == text.count(s) for x, s, text in zip(found, spans, texts, strict=True)
        ]
        around = [
            " ".join(x.text.replace(s, "", 1).split()) for x, s in zip(found, spans, strict=True)
        ]
        placed = [not x.moved for x in found]
        return sum(kept) / len(kept), sum(placed) / len(placed), self.share(around)

    def seconds(self, characters):
        text = self.space.join(self.sources * 20)[:characters]
        self.translate([text])
        start = time.perf_counter()
        self.translate([text])
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a .keras or .tflite file")
    parser.add_argument("files", nargs="+", help="two aligned files, or one table")
    parser.add_argument("--columns", type=int, nargs=2, help="of the table")
    args = parser.parse_args()
    is_table = len(args.files) == 1
    pairs = tfm.read_table(*args.files, args.columns) if is_table else tfm.read_aligned(*args.files)
    load = tfm.LiteTranslator if args.model.endswith(".tflite") else tfm.load_translator
    trial = Trial(load(args.model), list(pairs))
    chance = trial.chance

    print(f"Clean BLEU: {tfm.score_translations(trial.plain, trial.references).bleu:.2f}")
    print(f"Paragraphs of four: {trial.paragraphs(True):.3f}")
    print(f"The same, with the sentences that have no stop: {trial.paragraphs(False):.3f}")
    for change in (str.upper, str.title, str.lower) if trial.space else ():
        print(f"In {change.__name__} case: {trial.cased(change):.3f}")
    print(f"An invisible character: {trial.invisible():.3f}")
    draws = {
        "number": lambda: str(chance.randrange(10 ** chance.randint(1, 7))),
        "link": lambda: chance.choice(LINKS).format(chance.randrange(1000)),
        "emoji": lambda: chance.choice(EMOJI),
    }
    for name, draw in draws.items():
        kept, placed, around = trial.added(draw)
        print(f"An added {name}: {kept:.1%} kept, {placed:.1%} placed, {around:.3f} around it")
    for characters in (2_500, 10_000):
        print(f"{characters:,} characters: {trial.seconds(characters):.2f} s")


if __name__ == "__main__":
    main()
