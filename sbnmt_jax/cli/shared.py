"""What the commands that read text with a model have in common."""

import argparse
import os
import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sbnmt_jax.errors import UserError

if TYPE_CHECKING:
    from sbnmt_jax.translator import Translator


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", required=True, help="a run or an exported model")
    add("--stage", help="one of the run's models, such as l2r (default: the last)")
    add("--dtype", choices=["auto", "float32", "bfloat16"], help="auto is float32 on a CPU")


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", default="-", help="replaced only on success (default: standard output)")
    add("--encoding", default="utf-8", help="of the input, unless it has a byte-order mark")
    add("--format", choices=["text", "jsonl"], default="text")


def load(arguments: argparse.Namespace, search_flags: Iterable[str]) -> "Translator":
    from sbnmt_jax import loading

    search = {flag: value for flag in search_flags if (value := vars(arguments)[flag]) is not None}
    return loading.load(arguments.workdir, stage=arguments.stage, dtype=arguments.dtype, **search)


def protect_inputs(inputs: Iterable[str], output: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # To leave no partial file behind.
    for name in inputs:
        path = "/dev/stdin" if name == "-" else name
        local = os.path.isfile(path) and os.path.isfile(output) and os.path.samefile(path, output)
        if local or ("://" in name and name == output):
            raise UserError(f"--output would replace the input, {output}. Name another file.")
