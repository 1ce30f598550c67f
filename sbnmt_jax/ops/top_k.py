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
    *batch, _, vocab = logits.shape
    size = min(BLOCK, vocab)
    maxima = _block_maxima(logits, size) + offsets[..., None]
    flat = maxima.reshape(*batch, -1)
    _, chosen = jax.lax.top_k(flat, min(k, flat.shape[-1]))
    chosen = jnp.sort(chosen)  # Back in slot order, for the sake of ties.
    slots, blocks = jnp.divmod(chosen, maxima.shape[-1])

    # A short last block is read with the end of the one before it, which is then left out.
    starts = jnp.minimum(blocks * size, vocab - size)
    own = jnp.arange(size) >= (blocks * size - starts)[..., None]
    read = jnp.vectorize(
        lambda rows, slot, start: jax.lax.dynamic_slice(rows, (slot, start), (1, size))[0],
        signature="(slots,vocab),(),()->(size)",
    )
    candidates = jnp.where(own, read(logits[..., None, :, :], slots, starts), -jnp.inf)
    candidates += jnp.take_along_axis(offsets, slots, axis=-1)[..., None]

    # XLA would sort whole rows if it saw that a caller takes a slice of these.
    values, index = jax.lax.optimization_barrier(jax.lax.top_k(candidates.reshape(*batch, -1), k))
    slot, start = (jnp.take_along_axis(x, index // size, axis=-1) for x in (slots, starts))
    return values, slot, start + index % size


def _block_maxima(x: Float[Array, "*batch vocab"], size: int) -> Float[Array, "*batch blocks"]:
    """The last block may be short: padding it would copy all of `x`."""
    whole, rest = jnp.split(x, [x.shape[-1] // size * size], axis=-1)
    maxima = whole.reshape(*x.shape[:-1], -1, size).max(-1)
    return jnp.append(maxima, rest.max(-1, keepdims=True), axis=-1) if rest.size else maxima
