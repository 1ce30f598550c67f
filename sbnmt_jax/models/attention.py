"""Attention, its scoring functions, and its synchronous bidirectional form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from sbnmt_jax.ops.matmul import matmul

Heads = Float[Array, "batch groups heads queries depth"]
Keys = Float[Array, "batch groups heads depth keys"]  # Stored as Kᵀ, as each step reads them.
Values = Float[Array, "batch groups heads keys depth"]
Scores = Float[Array, "batch groups heads queries keys"]
Bias = Float[Array, "heads queries keys"]  # Added to the scores.
Score = Callable[[Heads, Keys], Scores]


class Memory(NamedTuple):
    """What a set of queries may attend to."""

    keys: Keys
    values: Values
    visible: Bool[Array, "batch groups queries keys"]
    bias: Bias | None = None


class Attended(NamedTuple):
    values: Heads
    weights: Scores


def dot(queries: Heads, keys: Keys) -> Scores:
    return matmul(queries, keys, jnp.float32)


def scaled_dot(queries: Heads, keys: Keys) -> Scores:
    return dot(queries * queries.shape[-1] ** -0.5, keys)


def additive(vector: Float[Array, " depth"]) -> Score:
    """vᵀ·tanh(q + k), after Bahdanau et al. The caller projects the queries and the keys."""
    return lambda q, k: jnp.tanh(q[..., None, :] + k.mT[..., None, :, :]) @ vector


def attend(queries: Heads, memory: Memory, score: Score = scaled_dot) -> Attended:
    """softmax(score(q, K))·V over the visible keys; zero for a query that sees none."""
    visible, dtype = memory.visible[..., None, :, :], memory.values.dtype
    scores = score(queries, memory.keys)
    scores = scores if memory.bias is None else scores + memory.bias
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e30))
    values = matmul(weights.astype(dtype), memory.values, dtype)
    return Attended(jnp.where(visible.any(-1, keepdims=True), values, 0), weights)


def sb_attend(
    queries: Heads, own: Memory, partner_visible: Bool[Array, "batch groups queries keys"]
) -> tuple[Attended, Attended]:
    """A stream's history, from its own past, and its future, from its partner's past.

    Each group's keys are read once, by the queries of both groups.
    """
    batch, _, heads, count, depth = queries.shape
    of_both = queries.swapaxes(1, 2).reshape(batch, 1, heads, 2 * count, depth).repeat(2, axis=1)
    is_own = np.eye(2, dtype=bool)[..., None, None]  # By the group of keys and that of queries.
    visible = jnp.where(is_own, own.visible[:, None], partner_visible[:, None])
    bias = None if own.bias is None else jnp.tile(own.bias, (2, 1))  # The streams keep in step.
    read = attend(of_both, own._replace(visible=jax.lax.collapse(visible, 2, 4), bias=bias))

    def reading(first: int, second: int) -> Attended:
        """What the first stream read in one group's keys, and the second in another's."""
        streams = ([x[:, first, :, :count], x[:, second, :, count:]] for x in read)
        return Attended(*(jnp.stack(each, axis=1) for each in streams))

    return reading(0, 1), reading(1, 0)


def swapped(x: Shaped[Array, "batch 2 *rest"]) -> Shaped[Array, "batch 2 *rest"]:
    """Exchanges the two streams."""
    return jnp.flip(x, axis=1)
