"""Ways to combine what a stream read from itself with what it read from its partner.

A fusion is called inside a compact Linen module, so it may declare layers of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from sbnmt_jax.models.attention import Heads
from sbnmt_jax.ops.dropout import dropout

Fusion = Callable[[Heads, Heads, float], Heads]


class Interaction(NamedTuple):
    """A fusion with its settings, as a decoder gets it."""

    fusion: Fusion
    weight: float
    dropout: float

    def __call__(self, layer: nn.Module, history: Heads, future: Heads) -> Heads:
        return self.fusion(history, dropout(layer, future, self.dropout), self.weight)


def linear(history: Heads, future: Heads, weight: float) -> Heads:
    return history + weight * future


def tanh(history: Heads, future: Heads, weight: float) -> Heads:
    return history + weight * jnp.tanh(future)


def relu(history: Heads, future: Heads, weight: float) -> Heads:
    return history + weight * nn.relu(future)


def gate(history: Heads, future: Heads, weight: float) -> Heads:
    """Learnt gates, shared by the heads of a layer, take the place of the fixed weight."""
    both = jnp.concatenate([history, future], axis=-1)
    gates = nn.Dense(both.shape[-1], use_bias=False, dtype=both.dtype, name="gate")(both)
    keep_history, keep_future = jnp.split(nn.sigmoid(gates), 2, axis=-1)
    return keep_history * history + keep_future * future


def matrix(history: Heads, future: Heads, weight: float) -> Heads:
    """Each head learns a matrix for the future. It starts at 0, so trained weights lose nothing."""
    heads, _, depth = future.shape[2:]
    mixed = nn.Einsum(
        (heads, depth, depth),
        "bghqd,hde->bghqe",
        use_bias=False,
        dtype=future.dtype,
        kernel_init=nn.initializers.zeros,
        name="matrix",
    )
    return history + weight * mixed(future)
