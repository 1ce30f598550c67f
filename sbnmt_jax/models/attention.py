"""Scaled dot-product attention, and its synchronous bidirectional form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Heads = Float[Array, "*batch heads queries depth"]


class Memory(NamedTuple):
    """What a set of queries may attend to."""

    keys: Float[Array, "*batch heads cells depth"]
    values: Float[Array, "*batch heads cells depth"]
    visible: Bool[Array, "*batch queries cells"]


def attend(queries: Heads, memory: Memory) -> Heads:
    """softmax(q·Kᵀ / √d)·V over the visible cells; zero for a query that sees none."""
    visible = memory.visible[..., None, :, :]
    scores = jnp.einsum(
        "...qd,...cd->...qc",
        queries * queries.shape[-1] ** -0.5,
        memory.keys,
        preferred_element_type=jnp.float32,
    )
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e30))
    attended = jnp.einsum("...qc,...cd->...qd", weights.astype(queries.dtype), memory.values)
    return jnp.where(visible.any(-1, keepdims=True), attended, 0)


def sb_attend(
    queries: Heads, own: Memory, partner: Memory, fuse: Callable[[Heads, Heads], Heads]
) -> Heads:
    """Attends to a stream's own past and to its partner's, which is this stream's future."""
    history = attend(queries, own)
    future = attend(queries, partner)
    return fuse(history, future)
