"""What the commands that read text with a model have in common."""

import argparse
import dataclasses
import os
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING, get_args

from sbnmt_jax.config.checks import parse
from sbnmt_jax.config.schema import DataConfig, Names, Tokenize
from sbnmt_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.data.readers import Text, Wanted
    from sbnmt_jax.inference.devices import Member
    from sbnmt_jax.inference.translator import Translator

_MODEL_FILES = ("run.json", "model.json", "*.model", "weights.safetensors", "*/model/*")
SEARCH_FLAGS = (
    "beam_size",
    "batch_size",
    "alpha",
    "rescore",
    "join",
    "mbr",
    "direction",
    "temperature",
    "top_k",
    "top_p",
    "seed",
    "length_norm",
    "stop",
    "min_length",
    "max_length",
    "loop_guard",
    "split_sentences",
    "copy_symbols",
)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", required=True, action="append", help="a run or export; several: an ensemble")
    add("--stage", help="one of the run's models, such as l2r (default: the last)")
    add("--config", help="the model's config file, if it was trained with functions of its own")
    dtypes = ["auto", "float32", "bfloat16", "int8", "fastest"]
    add("--dtype", choices=dtypes, help="on a CPU, auto is float32 and fastest is int8")


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search (default: as the model was tuned)").add_argument
    add("--beam_size", type=int, help="both directions together")
    add("--batch_size", type=int, help="sentences searched at once")
    add("--alpha", type=float, help="the exponent of the gnmt length penalty")
    for flag, about in {
        "--rescore": "rank the hypotheses by both directions",
        "--join": "also rank the starts of L2R hypotheses joined to the ends of R2L ones",
        "--mbr": "choose the hypothesis that is most like the others, by chrF",
        "--loop_guard": "bar repetition that the source lacks; false is the paper's search",
        "--split_sentences": "translate a line sentence by sentence",
        "--copy_symbols": "copy what has no words: numbers, punctuation, addresses",
    }.items():
        add(flag, type=switch, nargs="?", const=True, metavar="true|false", help=about)
    add("--direction", choices=["auto", "l2r", "r2l"], help="one alone, of a model with both")
    add("--length_norm", choices=["gnmt", "mean"])
    add("--stop", choices=["outscored", "paper"])
    add("--min_length", type=int, help="in subwords")
    add("--max_length", type=int, help="in subwords, in place of the limit learnt from the corpus")
    add = parser.add_argument_group("sampling, in place of beam search").add_argument
    add("--temperature", type=float, help="1 draws by the model's own probabilities")
    add("--top_k", type=int, help="draw among so many of the likeliest subwords")
    add("--top_p", type=float, help="draw among the likeliest that have so much probability")
    add("--seed", type=int)


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=path, default="-", help="replaced only on success (default: stdout)")
    _add_reading_arguments(parser)
    add("--format", choices=["text", "jsonl"], default="text")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--language", help="a code or a name (default: by the reference's name and script)")
    add("--tokenize", choices=get_args(Tokenize), help="sacreBLEU's (default: by the language)")
    add("--lowercase", action="store_true")
    add("--rouge", action="store_true", help="score as summaries, with ROUGE")
    _add_reading_arguments(parser)


def _add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--encoding", default="utf-8", help="of the input, unless it has a byte-order mark")
    add("--columns", default="", metavar="SOURCE,TARGET", help="of a table: names, or numbers")


def wanted(arguments: argparse.Namespace, text: "Text", data: DataConfig | None) -> "Wanted":
    """What to read from a file with several columns: as the flags say, else as a model did."""
    from sbnmt_jax.data.readers import Wanted

    source, target, usual = (data.source, data.target, data.columns) if data else ("", "", ())
    by_name = tuple(column for column in usual if not column.isdecimal())
    columns = parse("--columns", arguments.columns, Names) or by_name
    target = vars(arguments).get("language") or target
    return Wanted(text, source, target, columns, arguments.encoding)


def model_data(arguments: argparse.Namespace) -> DataConfig:
    from sbnmt_jax.storage import opening

    configs = [opening.stored_config(folder) for folder in arguments.workdir]
    return configs[0].data


def path(name: str) -> str:
    """A file as a flag names it, resolved here once. A shell leaves the ~ in --flag=~/file."""
    if name == "-":
        return name
    from sbnmt_jax.runtime import files

    return name if files.is_stream(name) else str(files.locate(name))


def only_workdir(arguments: argparse.Namespace) -> str:
    if len(arguments.workdir) > 1:
        raise UserError(
            f"--workdir was given twice, as {' and '.join(arguments.workdir)}. Give one."
        )
    return arguments.workdir[0]


def scoring(arguments: argparse.Namespace, run: DataConfig | None = None) -> DataConfig:
    """How to score: as the flags say, and otherwise as a run did."""
    from sbnmt_jax import metrics
    from sbnmt_jax.data import languages

    data = run or DataConfig(target=suffixes(arguments.reference[0]) if arguments.reference else "")
    told = languages.named(arguments.language or "")
    return dataclasses.replace(
        data,
        target=arguments.language or data.target,
        tokenize=arguments.tokenize
        or (metrics.tokenizer_for(told) if told.code else data.tokenize),
        task="summarisation" if arguments.rouge else data.task,
        lowercase_scores=arguments.lowercase or data.lowercase_scores,
    )


def suffixes(name: str) -> str:
    from sbnmt_jax.data import readers

    return readers.split_name(os.path.basename(name))[0].partition(".")[2]


def load(arguments: argparse.Namespace, search_flags: Iterable[str]) -> "Translator":
    from sbnmt_jax.inference.translator import Translator

    first, *others = members(arguments, search_flags)
    return Translator(*first, *others)


def members(arguments: argparse.Namespace, search_flags: Iterable[str]) -> list["Member"]:
    """The models with the flags applied, in a process that is set up to run them."""
    from sbnmt_jax.inference import loading
    from sbnmt_jax.runtime import compilation

    compilation.cache_compilations()
    given = {flag: value for flag in search_flags if (value := vars(arguments)[flag]) is not None}
    files = [arguments.config] if arguments.config else []
    return loading.open_ensemble(
        arguments.workdir, arguments.stage, files, dtype=arguments.dtype, **given
    )


def switch(text: str) -> bool:
    try:
        return parse("it", text, bool)
    except UserError as error:
        raise argparse.ArgumentTypeError(error) from None


def protect_inputs(
    arguments: argparse.Namespace, texts: Iterable[str], output: str, flag: str = "--output"
) -> None:
    """Refuses an output that is one of the texts, the config file or a file of the model."""
    from sbnmt_jax.runtime import files

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # To leave no partial file behind.
    written = "/dev/stdout" if output == "-" else output
    inputs = ["/dev/stdin" if name == "-" else name for name in texts]
    inputs += [path(arguments.config)] if arguments.config else []
    for folder in map(files.locate, arguments.workdir):
        if not files.is_remote(folder):
            inputs += [str(file) for pattern in _MODEL_FILES for file in folder.glob(pattern)]
    for name in inputs:
        if files.is_same(name, written):
            raise UserError(f"{flag} would replace the input, {name}. Name another file.")
