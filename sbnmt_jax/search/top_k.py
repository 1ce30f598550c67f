"""The best continuations of a beam, without sorting its whole vocabulary."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

BLOCK = 64


def best_continuations(
    logits: Float[Array, "*batch slots vocab"], offsets: Float[Array, "*batch slots"], k: int
) -> tuple[Float[Array, "*batch k"], Int[Array, "*batch k"], Int[Array, "*batch k"]]:
    """The k largest `logits + offsets` as (value, slot, token); ties go to the lower slot.

    The k best tokens lie in the k blocks with the best maxima, so only those are ranked.
    """
    *batch, slots, vocab = logits.shape
    blocks = -(-vocab // BLOCK)
    padding = [(0, 0)] * (logits.ndim - 1) + [(0, blocks * BLOCK - vocab)]
    logits = jnp.pad(logits, padding, constant_values=-jnp.inf).reshape(*batch, -1, BLOCK)
    offsets = jnp.repeat(offsets, blocks, axis=-1)

    _, chosen = jax.lax.top_k(logits.max(-1) + offsets, min(k, slots * blocks))
    chosen = jnp.sort(chosen)  # Back in slot order, for the sake of ties.
    candidates = jnp.take_along_axis(logits, chosen[..., None], axis=-2)
    candidates += jnp.take_along_axis(offsets, chosen, axis=-1)[..., None]

    values, index = jax.lax.top_k(candidates.reshape(*batch, -1), k)
    block = jnp.take_along_axis(chosen, index // BLOCK, axis=-1)
    tokens = jnp.minimum(block % blocks * BLOCK + index % BLOCK, vocab - 1)
    return values, block // blocks, tokens
