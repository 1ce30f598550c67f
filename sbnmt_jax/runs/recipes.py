"""A recipe lists the models to train and score. The last is the run's result."""

from sbnmt_jax.config import Config
from sbnmt_jax.runs.modelling import GOLD, Pseudo, Train
from sbnmt_jax.symbols import L2R, R2L


def l2r(config: Config) -> list[Train]:
    return [Train("l2r", (L2R,))]


def r2l(config: Config) -> list[Train]:
    return [Train("r2l", (R2L,))]


def two_pass(config: Config) -> list[Train]:
    """A gold stream's partner is a model's output, since a gold partner would leak the answer."""
    forward = Train("l2r", (L2R,))
    backward = Train("r2l", (R2L,), start=forward if config.warm_start else None)
    triples = ((GOLD, Pseudo(backward)), (Pseudo(forward), GOLD))
    start = backward if config.warm_start else None
    return [forward, backward, Train("sb", (L2R, R2L), triples, interaction=True, start=start)]
