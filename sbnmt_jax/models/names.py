"""The one table of names: what `model.architecture` and a stage's `system` stand for."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from sbnmt_jax.models.architecture import Architecture
from sbnmt_jax.models.asynchronous import Asynchronous
from sbnmt_jax.models.cells import GRU, LSTM
from sbnmt_jax.models.convolutional import ConvS2S
from sbnmt_jax.models.interface import Model
from sbnmt_jax.models.recurrent import Recurrent
from sbnmt_jax.models.transformer import Transformer

ARCHITECTURES: dict[str, Callable[..., Architecture]] = {
    "transformer": Transformer,
    "lstm": functools.partial(Recurrent, cell=LSTM),
    "gru": functools.partial(Recurrent, cell=GRU),
    "conv": ConvS2S,
}


@dataclass(frozen=True)
class System:
    """What a model's directions have to do with each other."""

    name: str
    interacts: bool = False  # Each stream reads the other.
    separate: bool = False  # Each direction is a model of its own, and together they rerank.
    halves: bool = False  # Each writes half of the sentence.
    searched: int = 2  # The most directions that search writes in.
    module: type[Model] = Model
    needs: type = Architecture


PLAIN = System("plain")  # They share their weights, and nothing else.
RERANK = System("rerank", separate=True)
SYSTEMS = {
    system.name: system
    for system in [
        PLAIN,
        RERANK,
        System("sb", interacts=True),
        System("meet", interacts=True, halves=True),
        System("abd", searched=1, module=Asynchronous, needs=Transformer),
    ]
}
