"""Give the log-probability of each pair in each direction."""

import argparse
import collections
import itertools
import json
from typing import TYPE_CHECKING

from sbnmt_jax.cli import shared
from sbnmt_jax.symbols import BOTH_WAYS

if TYPE_CHECKING:
    from sbnmt_jax.inference.translator import PairScore


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_arguments(parser)
    add = parser.add_argument
    add("--source", type=shared.path, required=True, help="a text file, or a corpus of pairs")
    add("--target", type=shared.path, help="its translations, line for line")
    shared.add_text_arguments(parser)
    add("--batch_size", type=int, help="rows scored at once, each of up to 8 pairs")


def run(arguments: argparse.Namespace) -> None:
    from sbnmt_jax.data import readers, text

    names = [arguments.source, *filter(None, [arguments.target])]
    shared.protect_inputs(arguments, names, arguments.output)
    wanted = shared.wanted(arguments, readers.Text.PAIR, shared.model_data(arguments))
    if not any(map(text.is_stream, names)):  # A fault should show now, and not hours in.
        collections.deque(readers.pairs(names, wanted), maxlen=0)
    pairs = readers.kept(readers.pairs(names, wanted), names[0])
    translator = shared.load(arguments, ["batch_size"])
    with text.writing(arguments.output) as write:
        done = 0
        for block in itertools.batched(pairs, text.BLOCK_LINES):
            sources, targets, *_ = zip(*block, strict=True)
            scores = translator.score(sources, targets, first_line=done + 1)
            write(map(_record if arguments.format == "jsonl" else _columns, scores))
            done += len(block)


def _columns(score: "PairScore") -> str:
    return "\t".join(f"{direction}={total:.4f}" for direction, total in score.totals.items())


def _record(score: "PairScore") -> str:
    interaction = "on" if BOTH_WAYS in score.log_probs else "off"
    record: dict[str, object] = {"interaction": interaction, "tokens": score.tokens}
    for direction, total in score.totals.items():
        record[direction] = {"log_prob": total, "token_log_probs": score.log_probs[direction]}
    return json.dumps(record, ensure_ascii=False)
