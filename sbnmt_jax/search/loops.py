"""The loop guard: a hypothesis may not write the same tokens over and over.

A block of up to `PERIODS` tokens may stand `repeats` times in a row. The token that would complete
one more copy is barred.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sbnmt_jax.symbols import PAD

PERIODS = 16

# For each period p from 1: the token written p steps ago, and for how many steps each token has
# equalled the one p before it. They share an array, so that following the parents is one gather.
Repetition = Int[Array, "batch directions slots 2 periods"]


def begin(shape: tuple[int, ...]) -> Repetition:
    return jnp.zeros((*shape, 2, PERIODS), jnp.int32).at[..., 0, :].set(PAD)


def extend(past: Repetition, tokens: Int[Array, "batch directions slots"]) -> Repetition:
    (recent, matched), written = jnp.unstack(past, axis=-2), tokens[..., None]
    shifted = jnp.concatenate([written, recent[..., :-1]], axis=-1)
    return jnp.stack([shifted, jnp.where(written == recent, matched + 1, 0)], axis=-2)


def guarded(
    logits: Float[Array, "batch directions slots vocab"],
    past: Repetition,
    repeats: Int[Array, " batch"],
    runs: Int[Array, "vocab 2"],
) -> Float[Array, "batch directions slots vocab"]:
    """With -inf for each token that would make a loop.

    `runs` raises `repeats` for a block that ends in a given token: one of length 1, and longer.
    """
    (recent, matched), periods = jnp.unstack(past, axis=-2), np.arange(1, PERIODS + 1)
    allowed = jnp.maximum(repeats[:, None, None, None], runs[recent, np.minimum(periods - 1, 1)])
    barred = jnp.where(matched + 1 >= periods * allowed, recent, PAD)
    return jnp.put_along_axis(logits, barred, -jnp.inf, -1, inplace=False)
