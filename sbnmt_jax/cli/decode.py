"""Translate a file or standard input, line for line."""

import argparse
import json
import os
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sbnmt_jax.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.translator import Translation

_SEARCH_FLAGS = ("beam_size", "batch_size", "alpha", "length_norm", "stop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", required=True, help="a run or an exported model")
    add("--stage", help="one of the run's models, such as l2r (default: the last)")
    add("--input", default="-", help="a text file, which may be .gz (default: standard input)")
    add("--output", default="-", help="replaced only on success (default: standard output)")
    add("--encoding", default="utf-8", help="of the input, unless it has a byte-order mark")
    add("--format", choices=["text", "jsonl"], default="text")
    add("--nbest", type=int, default=1, help="hypotheses to write for each line")
    add = parser.add_argument_group("search (default: as the model was configured)").add_argument
    add("--beam_size", type=int, help="both directions together")
    add("--batch_size", type=int, help="sentences searched at once")
    add("--alpha", type=float, help="the exponent of the gnmt length penalty")
    add("--length_norm", choices=["gnmt", "mean"])
    add("--stop", choices=["outscored", "paper"])
    add("--dtype", choices=["auto", "float32", "bfloat16"])


def run(arguments: argparse.Namespace) -> None:
    from sbnmt_jax.data import text

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # To leave no partial file behind.
    if _same_file(arguments.input, arguments.output):
        raise UserError(f"--output would replace the input, {arguments.output}. Name another file.")
    blocks = text.reading(arguments.input, arguments.encoding)

    from sbnmt_jax.loading import load

    search = {flag: value for flag in _SEARCH_FLAGS if (value := vars(arguments)[flag]) is not None}
    translator = load(arguments.workdir, stage=arguments.stage, dtype=arguments.dtype, **search)
    with text.writing(arguments.output) as write:
        done = 0
        for block in blocks:
            translations = translator.search(block, arguments.nbest)
            write(_formatted(translations, done, arguments.format, arguments.nbest))
            done += len(block)


def _same_file(source: str, output: str) -> bool:
    source = "/dev/stdin" if source == "-" else source
    if os.path.isfile(source) and os.path.isfile(output):
        return os.path.samefile(source, output)
    return source == output and "://" in source


def _formatted(
    translations: list["Translation"], done: int, form: str, nbest: int
) -> Iterator[str]:
    for number, translation in enumerate(translations, done + 1):
        if form == "jsonl":
            yield json.dumps(_record(translation, nbest), ensure_ascii=False)
        elif nbest == 1:
            yield translation.text
        else:
            rows = [f"{h.score:.4f}\t{h.direction}\t{h.text}" for h in translation.hypotheses]
            yield from (f"{number}\t{row}" for row in rows or ["\t\t"])


def _record(translation: "Translation", nbest: int) -> dict[str, Any]:
    hypotheses = [hypothesis._asdict() for hypothesis in translation.hypotheses]
    record: dict[str, Any] = {"source": translation.source}
    record |= hypotheses[0] if hypotheses else {"text": "", "score": None, "direction": None}
    if nbest > 1:
        record["nbest"] = hypotheses
    if translation.pieces:
        record["pieces"] = [_record(piece, nbest) for piece in translation.pieces]
    if translation.shortened:
        record["shortened"] = True
    return record
