"""The loop guard: a hypothesis may not write the same tokens over and over.

A block of up to `PERIODS` tokens may stand `repeats` times in a row. The token that would complete
one more copy is barred.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sbnmt_jax.symbols import PAD

PERIODS = 16


def guarded(
    logits: Float[Array, "batch directions slots vocab"],
    tokens: Int[Array, "batch directions slots steps"],
    time: Int[Array, " batch"],
    repeats: Int[Array, " batch"],
    runs: Int[Array, "vocab 2"],
) -> Float[Array, "batch directions slots vocab"]:
    """With -inf for each token that would make a loop.

    `runs` raises `repeats` for a block that ends in a given token: one of length 1, and longer.
    """
    periods, columns = np.arange(1, PERIODS + 1), np.arange(tokens.shape[-1])
    time, repeats = time[:, None, None, None], repeats[:, None, None, None]
    padded = jnp.pad(tokens, [(0, 0)] * 3 + [(PERIODS, 0)], constant_values=PAD)
    earlier = padded[..., PERIODS + columns - periods[:, None]]
    # For each period: since when the tokens have repeated with it, and which would go on doing so.
    differs = (earlier != tokens[..., None, :]) & (columns < time[..., None])
    since = jnp.where(differs, columns + 1, 0).max(-1)
    again = jnp.take_along_axis(padded, PERIODS + time - periods, -1, mode="clip")
    looping = time + 1 - since >= periods * jnp.maximum(
        repeats, runs[again, np.minimum(periods - 1, 1)]
    )
    return jnp.put_along_axis(logits, jnp.where(looping, again, PAD), -jnp.inf, -1, inplace=False)
