"""From both ends to the middle: a hypothesis is a pair of halves, in one slot of each direction.

L2R writes the first ⌈n/2⌉ tokens and R2L the rest. A pair ends when R2L writes EOS, and L2R's
token of that step is the middle one, or EOS too. Each holds half of the pair's log-probability.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.ops.top_k import best_continuations
from sbnmt_jax.search.constraints import Visible
from sbnmt_jax.search.strategies import Candidates, Logits, Progress
from sbnmt_jax.symbols import PAD


def best_pairs(
    logits: Logits, offsets: Float[Array, "batch 2 slots"], progress: Progress
) -> Candidates:
    """Ranks (parent, left token, right token) by the sum. Those that end come first."""
    slots, eos = offsets.shape[-1], progress.eos
    most = min(slots + 1, logits.shape[-1])  # A slot's best tokens, of which one may be EOS.
    own, _, tokens = best_continuations(logits[..., None, :], offsets[..., None], most)
    words = jnp.where(tokens == eos, -jnp.inf, own)

    def best(
        left: Float[Array, "batch slots most"],
        right: Float[Array, "batch slots options"],
        right_tokens: Int[Array, "batch slots options"],
    ) -> Candidates:
        table = (left[..., :, None] + right[..., None, :]) / 2
        values, index = jax.lax.top_k(table.reshape(len(table), -1), slots)
        parents, i, j = jnp.unravel_index(index, table.shape[1:])
        rows = jnp.arange(len(table))[:, None]
        chosen = jnp.stack([tokens[rows, 0, parents, i], right_tokens[rows, parents, j]], axis=1)
        return Candidates(*jnp.broadcast_arrays(values[:, None], parents[:, None], chosen))

    ending = (logits[:, 1, :, eos] + offsets[:, 1])[..., None]
    ended = best(own[:, 0], ending, jnp.full(ending.shape, eos))
    live = best(words[:, 0], words[:, 1], tokens[:, 1])
    # The i-th that ends is among the best `slots` of all if it beats the i-th last that goes on.
    is_among_best = ended.log_probs >= jnp.flip(live.log_probs, -1)
    ended = ended._replace(log_probs=jnp.where(is_among_best, ended.log_probs, -jnp.inf))
    return jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=-1), ended, live)


class VisibleInEither(Visible):
    """L2R goes on until either half holds text. R2L is free, since the middle token may be all."""

    def __call__(
        self, logits: Logits, memory: Bool[Array, "batch 2 slots"], progress: Progress
    ) -> Logits:
        is_free = memory.any(1, keepdims=True) | np.array([[False], [True]])
        return super().__call__(logits, is_free, progress)


class Halves(struct.PyTreeNode):
    """Makes a sentence of each pair that has ended."""

    blank: Bool[Array | np.ndarray, " vocab"]  # A sentence of these alone is none.

    def __call__(
        self,
        halves: Int[Array, "batch 2 slots steps"],
        last: Int[Array, "batch 2 slots"],
        scores: Float[Array, "batch 2 slots"],
    ) -> tuple[Int[Array, "batch 1 slots length"], Float[Array, "batch 1 slots"]]:
        """Its tokens in reading order, with padding between the halves, and its score."""
        middle = jnp.where(last[:, :1] == last[:, 1:], PAD, last[:, :1])[..., None]
        tokens = jnp.concatenate([halves[:, :1], middle, jnp.flip(halves[:, 1:], -1)], axis=-1)
        return tokens, jnp.where(self.blank[tokens].all(-1), -jnp.inf, scores[:, :1])
