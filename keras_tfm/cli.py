"""The `keras-tfm` command: a thin shell over the library.

Keras takes seconds to import, so only the commands that need it do.
"""

import argparse
import dataclasses
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

from keras_tfm.decoding.options import SearchOptions
from keras_tfm.evaluation import score_translations
from keras_tfm.recipes.recipe import Recipe
from keras_tfm.runtime.outcomes import ExportError
from keras_tfm.runtime.translator import LiteTranslator
from keras_tfm.startup import import_keras_quietly
from keras_tfm.text.corpus import Corpus, read_aligned, read_table
from keras_tfm.text.lines import in_chunks
from keras_tfm.text.sources import name_of, read_lines
from keras_tfm.text.translation import FLAWS, TextTooLongError, Translates

log = logging.getLogger("keras_tfm")


def _add_flag(parser: Any, field: dataclasses.Field[Any]) -> None:
    kind, meaning = field.metadata["kind"], field.metadata["meaning"]
    is_shown = field.default is not None and "default" not in meaning
    parser.add_argument(
        f"--{field.name.replace('_', '-')}",
        type=kind,
        metavar="NAME" if kind is str else "N",
        help=f"{meaning} (default: {field.default})" if is_shown else meaning,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keras-tfm", description="Train, run and export translators."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    encoding = argparse.ArgumentParser(add_help=False)
    encoding.add_argument("--encoding", default="utf-8", help="of the input (default: utf-8)")
    corpus = argparse.ArgumentParser(add_help=False, parents=[encoding])
    corpus.add_argument("--source", metavar="FILE", help="sentences, one to a line")
    corpus.add_argument("--target", metavar="FILE", help="their translations, line for line")
    corpus.add_argument(
        "--pairs", metavar="FILE", help="TSV, CSV or JSON Lines, in place of those two"
    )
    corpus.add_argument(
        "--columns", help="source and target, by number or name (default: 1,2, if that is plain)"
    )
    corpus.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row names the columns",
    )
    corpus.add_argument(
        "--quoted",
        action=argparse.BooleanOptionalAction,
        help="whether quotes enclose the cells, or are part of the text",
    )
    prefix = argparse.ArgumentParser(add_help=False)
    prefix.add_argument(
        "--prefix", metavar="TEXT", help="a pretrained model's task or language tag"
    )
    search = argparse.ArgumentParser(add_help=False, parents=[prefix])
    search.add_argument(
        "model",
        help="a .keras file, or a Marian or T5 checkpoint's hub name or folder; translate and "
        "evaluate take a .tflite file too",
    )
    for field in dataclasses.fields(SearchOptions):
        _add_flag(search, field)

    def command(name: str, run: Any, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, parents=parents, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        return sub

    sub = command("train", _train, corpus, prefix)
    sub.add_argument("--out", required=True, metavar="FILE", help="the .keras file to write")
    length = sub.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, help="about how long to take (default: 20)")
    length.add_argument("--epochs", type=float, help="passes over the pairs")
    for side in ("source", "target", "pairs"):
        sub.add_argument(
            f"--validation-{side}", metavar="FILE", help="default: hold some pairs out"
        )
    sub.add_argument(
        "--start-from", metavar="MODEL", help="fine-tune this translator or checkpoint"
    )
    sub.add_argument(
        "--overwrite", action="store_true", help="start again, and replace any finished model"
    )
    sub.add_argument("--teacher", metavar="MODEL", help="distil this translator or checkpoint")
    sub.add_argument("--logs", metavar="FOLDER", help="write TensorBoard logs")
    sub.add_argument(
        "--save-seconds", type=float, default=60, help="between checkpoints (default: 60)"
    )
    settings = sub.add_argument_group("settings that otherwise follow from the data and the time")
    for field in dataclasses.fields(Recipe):
        _add_flag(length if field.name == "steps" else settings, field)

    sub = command("translate", _translate, search, encoding)
    sub.add_argument("file", nargs="?", default="-", help="default: standard input")

    sub = command("evaluate", _evaluate, search, corpus)
    sub.add_argument(
        "--tokenize",
        choices=("13a", "intl", "zh", "char", "none"),
        help="sacreBLEU's; none for tokenized files",
    )

    sub = command("export", _export, search)
    sub.add_argument("out", help="a .tflite file, or a folder for a SavedModel")
    sub.add_argument(
        "--quantize", choices=("int8", "float16"), help="for .tflite (default: float32)"
    )
    sub.add_argument(
        "--static", action="store_true", help="fixed shapes and no loop, for GPU and NPU delegates"
    )
    sub.add_argument("--max-source-length", type=int, help="the most tokens in an input")
    return parser


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _settings(args: argparse.Namespace, record: type[Recipe | SearchOptions]) -> dict[str, Any]:
    return _given(args, *(field.name for field in dataclasses.fields(record)))


def _corpus(args: argparse.Namespace, prefix: str = "") -> Corpus:
    source, target, pairs = (getattr(args, prefix + name) for name in ("source", "target", "pairs"))
    if pairs and not (source or target):
        names = args.columns.split(",") if args.columns else []
        columns = [int(name) if name.strip().isdecimal() else name for name in names] or None
        return read_table(pairs, columns, **_given(args, "header", "quoted", "encoding"))
    if source and target and not pairs:
        return read_aligned(source, target, encoding=args.encoding)
    flag = f"--{prefix.replace('_', '-')}"
    raise ValueError(f"Give either {flag}source and {flag}target, or {flag}pairs.")


def _train(args: argparse.Namespace) -> None:
    """Train a translator. The same command resumes an interrupted run."""
    import_keras_quietly()
    from keras_tfm.recipes.run import train

    has_validation = args.validation_source or args.validation_target or args.validation_pairs
    train(
        _corpus(args),
        args.out,
        validation=_corpus(args, "validation_") if has_validation else None,
        recipe=Recipe(**_settings(args, Recipe)),
        **_given(
            args,
            "minutes",
            "epochs",
            "start_from",
            "teacher",
            "prefix",
            "overwrite",
            "logs",
            "save_seconds",
        ),
    )


def _translator(path: str, prefix: str | None) -> Translates:
    if path.endswith(".tflite"):
        if prefix is not None:
            raise ValueError("A .tflite file's prefix is fixed when it is exported; drop --prefix.")
        return LiteTranslator(path)
    import_keras_quietly()
    from keras_tfm.interop.pretrained import open_model

    return open_model(path, prefix)


def _translations(
    args: argparse.Namespace, name: str, lines: Iterable[tuple[int, str]]
) -> Iterator[list[str]]:
    """Translates numbered lines a chunk at a time, and names any that is too long or has a flaw."""
    translator = _translator(args.model, args.prefix)
    translator.candidates([], **_settings(args, SearchOptions))  # checks the settings

    def translated(chunk: list[tuple[int, str]]) -> list[str]:
        found = translator.candidates(
            [" ".join(text.split()) for _, text in chunk],
            n_best=1,
            **_settings(args, SearchOptions),
        )
        for (number, _), (best,) in zip(chunk, found, strict=True):
            for meaning in (meaning for flaw, meaning in FLAWS.items() if getattr(best, flaw)):
                log.warning("%s, line %d: the translation %s.", name, number, meaning)
        return [" ".join(best.text.split()) for (best,) in found]

    for chunk in in_chunks(lines, 1024):
        try:
            yield translated(chunk)
        except TextTooLongError as error:
            yield translated(chunk[: error.index])
            raise ValueError(f"{name}, line {chunk[error.index][0]}, {error.reason}") from error


def _translate(args: argparse.Namespace) -> None:
    """Write one line of translation for each line of input."""
    name, lines = name_of(args.file), read_lines(args.file, args.encoding, promptly=True)
    hidden = True if args.file == "-" or sys.stdout.isatty() else None
    with tqdm(unit=" lines", disable=hidden) as bar:
        for texts in _translations(args, name, enumerate(lines, 1)):
            sys.stdout.buffer.write("".join(f"{text}\n" for text in texts).encode())
            sys.stdout.buffer.flush()
            bar.update(len(texts))


def _evaluate(args: argparse.Namespace) -> None:
    """Print BLEU and chrF against reference translations."""
    corpus = _corpus(args)
    rows = list(corpus.numbered())
    translations: list[str] = []
    with tqdm(total=len(rows), unit=" lines", disable=None) as bar:
        for texts in _translations(args, corpus.name, (row[:2] for row in rows)):
            translations += texts
            bar.update(len(texts))
    scores = score_translations(translations, [row[2] for row in rows], args.tokenize)
    print(
        f"BLEU {scores.bleu:.2f}\nchrF {scores.chrf:.2f}\n{len(rows)} sentences; {scores.signature}"
    )


def _export(args: argparse.Namespace) -> None:
    """Write a .tflite file or a SavedModel, with the tokenizers and the search inside."""
    import_keras_quietly()
    from keras_tfm import api
    from keras_tfm.interop.pretrained import open_model

    kinds = api.TextModel, api.Transformer, api.LanguageModel, api.EncoderDecoder
    options = _settings(args, SearchOptions) | _given(
        args, "quantize", "static", "max_source_length"
    )
    open_model(args.model, args.prefix, *kinds).export(args.out, **options)
    kind = "SavedModel folder" if os.path.isdir(args.out) else "LiteRT file"
    log.info("Wrote the %s %s, and checked it against the model.", kind, args.out)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
    try:
        args.run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit flushes again
        return 141
    except KeyboardInterrupt as error:
        log.error("Interrupted. %s", error)
        return 130
    except (ValueError, OSError, ImportError, FloatingPointError, ExportError) as error:
        log.error("keras-tfm: error: %s", error)
        return 1
    return 0
