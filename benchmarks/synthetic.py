"""Models and batches of a fixed shape, made of random numbers."""

import dataclasses
from typing import Any

import jax
import numpy as np

from benchmarks.race import UNPREPARED
from sbnmt_jax.config import Config
from sbnmt_jax.data.tokenizer import Tokenizer, Vocabulary
from sbnmt_jax.models.interface import Batch, Model, initial_params
from sbnmt_jax.models.names import PLAIN, SYSTEMS
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.storage.blueprint import Blueprint, module_of
from sbnmt_jax.symbols import L2R, R2L

VOCAB, LENGTH = 32_000, 32
FIRST_WORD = 1 + max(Tokenizer.special)
SPECIAL = (Tokenizer.special, Tokenizer.special)  # Of both sides.

# Sizes at which a script can be tried in seconds.
TOY_MODEL = {"width": 16, "ffn_width": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
TOY: dict[str, Any] = {f"model.{key}": size for key, size in TOY_MODEL.items()} | {
    "vocab.size": 400,
    "train.batch_tokens": 256,
    "train.microbatch_tokens": 128,
}


class Numbers(Tokenizer):
    """A vocabulary that has ids and no text."""

    first = None

    def __init__(self) -> None:
        self.size, self.blank = VOCAB, np.arange(VOCAB) < FIRST_WORD
        self.names = ["<unk>", "</s>", *map(str, range(2, VOCAB))]
        self.runs = np.zeros((VOCAB, 2), np.int32)
        self.banned = self.blank & (np.arange(VOCAB) != self.special.eos)


def fixed_blueprint(system: str, batch_size: int) -> Blueprint:
    """Transformer-base as "l2r", "sb" or "meet", which reads and writes `LENGTH` tokens."""
    numbers, words = Numbers(), LENGTH - 1
    blueprint = Blueprint(Config(), Vocabulary(numbers, numbers), (L2R,), PLAIN).changed(
        data={"max_length": words},
        search=UNPREPARED | {"min_length": words, "max_length": words, "batch_size": batch_size},
        model={"fusion": "matrix"} if system == "meet" else {},
    )
    if system == "l2r":
        return blueprint
    return dataclasses.replace(blueprint, directions=(L2R, R2L), system=SYSTEMS[system])


def module(config: Config, vocab: int, streams: int = 1) -> Model:
    """With two streams, SB."""
    system = SYSTEMS["sb"] if streams == 2 else PLAIN
    return module_of(config, system, Tokenizer.special, vocab, None)


def random_batch(rows: tuple[int, ...], streams: int, length: int, vocab: int) -> Batch:
    """Each row is one sentence that fills it."""
    rng = np.random.default_rng(0)

    def tokens(*shape: int) -> np.ndarray:
        return rng.integers(FIRST_WORD, vocab, (*rows, *shape), np.int32)

    ones = np.ones((*rows, length), np.int32)
    targets = [tokens(streams, length) for _ in range(2)]
    return Batch._make([tokens(length), ones, *targets, ones, ones[..., :1], targets[0] > 0])


def random_params(model: Model) -> Params:
    return jax.device_get(initial_params(model, 0))
