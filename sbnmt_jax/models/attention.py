"""Attention, its scoring functions, and its synchronous bidirectional form."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "*batch heads queries depth"]
Keys = Float[Array, "*batch heads cells depth"]
Scores = Float[Array, "*batch heads queries cells"]
Score = Callable[[Heads, Keys], Scores]


class Memory(NamedTuple):
    """What a set of queries may attend to."""

    keys: Keys
    values: Float[Array, "*batch heads cells depth"]
    visible: Bool[Array, "*batch queries cells"]


def dot(queries: Heads, keys: Keys) -> Scores:
    return jnp.einsum("...qd,...cd->...qc", queries, keys, preferred_element_type=jnp.float32)


def scaled_dot(queries: Heads, keys: Keys) -> Scores:
    return dot(queries * queries.shape[-1] ** -0.5, keys)


def additive(vector: Float[Array, " depth"]) -> Score:
    """vᵀ·tanh(q + k), after Bahdanau et al. The caller projects the queries and the keys."""
    return lambda queries, keys: jnp.tanh(queries[..., None, :] + keys[..., None, :, :]) @ vector


def attend(queries: Heads, memory: Memory, score: Score = scaled_dot) -> Heads:
    """softmax(score(q, K))·V over the visible cells; zero for a query that sees none."""
    visible = memory.visible[..., None, :, :]
    weights = jax.nn.softmax(jnp.where(visible, score(queries, memory.keys), -1e30))
    attended = jnp.einsum("...qc,...cd->...qd", weights.astype(queries.dtype), memory.values)
    return jnp.where(visible.any(-1, keepdims=True), attended, 0)


def attend_to_start(queries: Heads, memory: Memory, used: Int[Array, ""] | int) -> Heads:
    """`attend` over a cache of which only the first cells are used, skipping most of the rest."""

    def over(size: int) -> Heads:
        keys, values, visible = memory
        return attend(
            queries, Memory(keys[..., :size, :], values[..., :size, :], visible[..., :size])
        )

    sizes = [-(-memory.keys.shape[-2] // part) for part in (8, 4, 2, 1)]
    branches = [functools.partial(over, size) for size in sizes]
    return jax.lax.switch((used > jnp.array(sizes)).sum(), branches)


def sb_attend(
    queries: Heads, own: Memory, partner: Memory, fuse: Callable[[Heads, Heads], Heads]
) -> Heads:
    """Attends to a stream's own past and to its partner's, which is this stream's future."""
    history = attend(queries, own)
    future = attend(queries, partner)
    return fuse(history, future)
