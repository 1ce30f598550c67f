"""Translate a file or standard input, line for line."""

import argparse
import collections
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from sbnmt_jax.cli import shared
from sbnmt_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.data.readers import Wanted
    from sbnmt_jax.inference.documents import Translation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_arguments(parser)
    add = parser.add_argument
    add("--input", type=shared.path, default="-", help="lines or a corpus (default: stdin)")
    shared.add_text_arguments(parser)
    add("--picture", type=shared.path, metavar="FILE.svg", help="draw the first sentence's search")
    add("--nbest", type=int, default=1, help="hypotheses to write for each line")
    add("--prefixes", type=shared.path, metavar="FILE", help="how each translation must start")
    add("--suffixes", type=shared.path, metavar="FILE", help="how each translation must end")
    shared.add_search_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from sbnmt_jax.data import readers, text
    from sbnmt_jax.runtime import files

    forced = {kind: name for kind in ("prefixes", "suffixes") if (name := vars(arguments)[kind])}
    inputs = [arguments.input, *forced.values()]
    shared.protect_inputs(arguments, inputs, arguments.output)
    if inputs.count("-") > 1:
        raise UserError("Only one of --input, --prefixes and --suffixes can be stdin.")
    if undrawn := arguments.picture:
        if forced:
            raise UserError("--picture draws a free search. Leave out --prefixes and --suffixes.")
        shared.protect_inputs(arguments, [arguments.input], undrawn, "--picture")
        if not undrawn.endswith(".svg") or files.is_same(undrawn, arguments.output):
            raise UserError("--picture must name an .svg file of its own.")
    data = shared.model_data(arguments)
    source, target = (
        shared.wanted(arguments, side, data) for side in (readers.Text.SOURCE, readers.Text.TARGET)
    )
    blocks = readers.reading(arguments.input, source)
    for name in forced.values():
        if not any(map(text.is_stream, [arguments.input, name])):  # So that a fault shows now.
            sides = [
                readers.lines(arguments.input, source, True),
                readers.lines(name, target, True),
            ]
            collections.deque(text.aligned([arguments.input, name], sides), maxlen=0)
    translator = shared.load(arguments, shared.SEARCH_FLAGS)
    with text.writing(arguments.output) as write:
        done = 0
        for block, affixes in _beside(blocks, forced, target):
            if undrawn and (line := next(filter(translator.documents.first_sentence, block), "")):
                with text.writing(undrawn) as draw:
                    draw([translator.picture(line)])
                undrawn = None
            translations = translator.search(block, arguments.nbest, **affixes)
            write(_formatted(translations, done, arguments.format, arguments.nbest))
            done += len(block)
        if undrawn:
            raise UserError("The input has no sentence for --picture to draw.")


def _beside(
    blocks: Iterable[list[str]], names: dict[str, str], wanted: "Wanted"
) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Each block with its lines of the other files. The input may be a pipe of unknown length."""
    from sbnmt_jax.data import readers

    sides, done = {kind: readers.lines(name, wanted) for kind, name in names.items()}, 0
    for block in blocks:
        taken = {kind: list(itertools.islice(side, len(block))) for kind, side in sides.items()}
        for kind, own in taken.items():
            if any(block[len(own) :]):
                raise UserError(f"{names[kind]} has {done + len(own)} lines, and the input more.")
            own += [""] * (len(block) - len(own))
        done += len(block)
        yield block, taken
    for kind in (kind for kind, side in sides.items() if any(side)):
        raise UserError(f"The input has {done} lines, and {names[kind]} more.")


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
    if translation.truncated:
        record["truncated"] = True
    return record
