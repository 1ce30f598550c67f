"""The parts of the search that a researcher may want to swap."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Pairing = Callable[[Float[Array, "batch 2 slots"]], Int[Array, "batch 2 slots"]]
Scalar = Float[Array, ""] | float
LengthPenalty = Callable[[Scalar, float], Scalar]


def pair_by_rank(scores: Float[Array, "batch 2 slots"]) -> Int[Array, "batch 2 slots"]:
    """Each hypothesis's partner among the other direction's slots, which are sorted best first.

    That is the one of equal rank or, where that slot is empty, the best.
    """
    occupied = jnp.flip(scores, axis=1) > -jnp.inf
    return jnp.where(occupied, jnp.arange(scores.shape[-1]), 0)


def gnmt(length: Scalar, alpha: float) -> Scalar:
    """The divisor of a log-probability, after Wu et al. (2016). `length` counts EOS."""
    return ((5 + length) / 6) ** alpha


def mean(length: Scalar, alpha: float) -> Scalar:
    """Makes the score the mean log-probability of a token."""
    return length
