"""What the commands that read text with a model have in common."""

import argparse
import dataclasses
import os
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sbnmt_jax import config as configs
from sbnmt_jax.config.reading import BOOLEANS
from sbnmt_jax.config.schema import DataConfig
from sbnmt_jax.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.translator import Translator


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", required=True, help="a run or an exported model")
    add("--stage", help="one of the run's models, such as l2r (default: the last)")
    add("--config", help="the model's config file, if it was trained with functions of its own")
    add("--dtype", choices=["auto", "float32", "bfloat16", "int8"], help="auto: float32 on a CPU")


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", default="-", help="replaced only on success (default: standard output)")
    add("--encoding", default="utf-8", help="of the input, unless it has a byte-order mark")
    add("--format", choices=["text", "jsonl"], default="text")


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--language", help="picks sacreBLEU's tokenizer (default: the first reference's suffix)")
    add("--lowercase", action="store_true")
    add("--rouge", action="store_true", help="score as summaries, with ROUGE")
    add("--encoding", default="utf-8", help="of the files, unless they have a byte-order mark")


def scoring(arguments: argparse.Namespace, run: DataConfig | None = None) -> DataConfig:
    """How to score: as the flags say, and otherwise as a run did."""
    data = run or DataConfig(target=suffix(arguments.reference[0]) if arguments.reference else "")
    return dataclasses.replace(
        data,
        target=arguments.language or data.target,
        task="summarisation" if arguments.rouge else data.task,
        lowercase_scores=arguments.lowercase or data.lowercase_scores,
    )


def suffix(name: str) -> str:
    return name.removesuffix(".gz").rpartition(".")[2]


def load(arguments: argparse.Namespace, search_flags: Iterable[str]) -> "Translator":
    """The model with the flags applied, in a process that is set up to run it."""
    config = arguments.config and configs.with_flags(arguments.config)

    from sbnmt_jax import cpu, devices, loading
    from sbnmt_jax.translator import Translator

    devices.cache_compilations()
    blueprint, params = loading.open_model(arguments.workdir, arguments.stage)
    cpu.split(blueprint.config.train.cpu_devices)
    given = loading.functions_from(config, blueprint) if config else {}
    given |= {flag: value for flag in search_flags if (value := vars(arguments)[flag]) is not None}
    return Translator(loading.adjusted(blueprint, arguments.dtype, **given), params)


def switch(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return BOOLEANS[text.lower()]


def protect_inputs(inputs: Iterable[str], output: str, flag: str = "--output") -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # To leave no partial file behind.
    for name in inputs:
        path = "/dev/stdin" if name == "-" else name
        local = os.path.isfile(path) and os.path.isfile(output) and os.path.samefile(path, output)
        if local or ("://" in name and name == output):
            raise UserError(f"{flag} would replace the input, {output}. Name another file.")
