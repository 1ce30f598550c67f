"""How tokens are chosen, how hypotheses are paired, and how finished ones are ranked."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, Shaped

from sbnmt_jax.ops.top_k import best_continuations

Logits = Float[Array, "batch directions slots vocab"]
Scalar = Float[Array, ""] | float


class Progress(NamedTuple):
    """What a strategy may know of each sentence."""

    time: Int[Array, " batch"]  # The tokens written so far.
    limits: Int[Array, "batch _"]  # The most tokens before EOS, of all directions or of each.
    given: Mapping[str, Shaped[Array, "batch ..."]]  # As in `Sources`.
    eos: Int[Array, ""]


class Candidates(NamedTuple):
    """Continuations of each direction's hypotheses, best first."""

    log_probs: Float[Array, "batch directions candidates"]
    parents: Int[Array, "batch directions candidates"]
    tokens: Int[Array, "batch directions candidates"]


Choose = Callable[[Logits, Float[Array, "batch directions slots"], Progress], Candidates]
Pairing = Callable[[Float[Array, "batch 2 slots"]], Int[Array, "batch 2 slots"]]
LengthPenalty = Callable[[Scalar, Scalar], Scalar]
Rank = Callable[[Float[Array, "batch ..."], Int[Array, " batch"]], Float[Array, "batch ..."]]


def most_likely(
    logits: Logits, offsets: Float[Array, "batch directions slots"], progress: Progress
) -> Candidates:
    """A logit plus its slot's offset is the log-probability of that whole continuation."""
    # At most `slots` candidates end here, so twice as many always refill the beam.
    return Candidates(*best_continuations(logits, offsets, 2 * offsets.shape[-1]))


def pair_by_rank(scores: Float[Array, "batch 2 slots"]) -> Int[Array, "batch 2 slots"]:
    """Each hypothesis's partner among the other direction's slots, which are sorted best first.

    That is the one of equal rank or, where that slot is empty, the best.
    """
    occupied = jnp.flip(scores, axis=1) > -jnp.inf
    return jnp.where(occupied, jnp.arange(scores.shape[-1]), 0)


def gnmt(length: Scalar, alpha: Scalar) -> Scalar:
    """The divisor of a log-probability, after Wu et al. (2016). `length` counts EOS."""
    return ((5 + length) / 6) ** alpha


def mean(length: Scalar, alpha: Scalar) -> Scalar:
    """Makes the score the mean log-probability of a token."""
    return length


class ByLength(struct.PyTreeNode):
    """Ranks by the log-probability over a length penalty. Another α compiles nothing."""

    alpha: Scalar = 1.0
    penalty: LengthPenalty = struct.field(pytree_node=False, default=gnmt)

    def __call__(
        self, log_probs: Float[Array, "batch ..."], lengths: Int[Array, " batch"]
    ) -> Float[Array, "batch ..."]:
        divisors = jnp.asarray(jax.vmap(self.penalty, (0, None))(lengths * 1.0, self.alpha))
        return log_probs / jnp.expand_dims(divisors, range(1, log_probs.ndim))
