"""Sampling, as a greedy search in which every token is barred but the one that was drawn."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from sbnmt_jax.search.constraints import Constraint
from sbnmt_jax.search.strategies import Logits, Progress, Scalar

KEYS = "keys"  # In `Sources.given`: the data of each sentence's own random key.


class Draw(Constraint):
    """It comes last, and so draws among what the other constraints allow."""

    temperature: Scalar = 1.0
    top_k: int | Int[Array, ""] | None = None
    top_p: Scalar | None = None

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        heated = (logits - logits.max(-1, keepdims=True)) / self.temperature
        if self.top_k is not None:
            kept = likeliest(jax.nn.softmax(heated), jnp.ones_like(heated), self.top_k)
            heated = jnp.where(kept, heated, -jnp.inf)
        if self.top_p is not None:
            probabilities = jax.nn.softmax(heated)
            kept = likeliest(probabilities, probabilities, self.top_p)
            heated = jnp.where(kept, heated, -jnp.inf)
        keys = jax.random.wrap_key_data(progress.given[KEYS])
        drawn = jax.vmap(jax.random.categorical)(
            jax.vmap(jax.random.fold_in)(keys, progress.time), heated
        )
        return jnp.where(jnp.arange(logits.shape[-1]) == drawn[..., None], logits, -jnp.inf)


def likeliest(
    probabilities: Float[Array, "*rows vocab"],
    weights: Float[Array, "*rows vocab"],
    total: int | Int[Array, ""] | Scalar,
) -> Bool[Array, "*rows vocab"]:
    """The fewest of the likeliest tokens whose weights reach `total`, and any that tie with them.

    Positive floats are ordered as their bits are, so the threshold is found without a sort.
    """
    bits = probabilities.view(jnp.int32)

    def with_bit(i: Int[Array, ""], threshold: Int[Array, "*rows 1"]) -> Int[Array, "*rows 1"]:
        higher = threshold | (1 << (29 - i))
        is_enough = jnp.sum(weights, -1, keepdims=True, where=bits >= higher) >= total
        return jnp.where(is_enough, higher, threshold)

    return bits >= jax.lax.fori_loop(0, 30, with_bit, jnp.zeros_like(bits[..., :1]))
