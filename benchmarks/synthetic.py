"""Models and batches of a fixed shape, made of random numbers."""

import jax
import numpy as np

from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.models.interface import Batch, Model, Params
from sbnmt_jax.symbols import EOS, RESERVED

VOCAB, LENGTH = 32_000, 32


class Numbers(Tokenizer):
    """A vocabulary that has ids and no text."""

    def __init__(self) -> None:
        self.size, self.blank = VOCAB, np.arange(VOCAB) < RESERVED
        self.runs = np.zeros((VOCAB, 2), np.int32)
        self.banned = self.blank & (np.arange(VOCAB) != EOS)


def random_batch(rows: tuple[int, ...], streams: int, length: int, vocab: int) -> Batch:
    """Each row is one sentence that fills it."""
    rng = np.random.default_rng(0)

    def tokens(*shape: int) -> np.ndarray:
        return rng.integers(RESERVED, vocab, (*rows, *shape), np.int32)

    ones = np.ones((*rows, length), np.int32)
    targets = [tokens(streams, length) for _ in range(2)]
    return Batch._make([tokens(length), ones, *targets, ones, ones[..., :1]])


def random_params(model: Model) -> Params:
    example = random_batch((1,), 2, 2, model.target_vocab)
    return jax.device_get(jax.jit(model.init)(jax.random.key(0), example)["params"])
