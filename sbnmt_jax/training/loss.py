"""The training loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sbnmt_jax.models.interface import Readout
from sbnmt_jax.symbols import PAD

Loss = Callable[[Readout, Int[Array, "rows streams time"]], Float[Array, ""]]


def cross_entropy(
    readout: Readout, targets: Int[Array, "rows streams time"], smoothing: float = 0.0
) -> Float[Array, ""]:
    """Label-smoothed cross-entropy, summed over the real tokens of every stream.

    Logits are linear in the embedding, so the smoothed label's logit needs no one-hot vector.
    """
    states, embedding = readout
    states, targets = states.reshape(-1, states.shape[-1]), targets.reshape(-1)
    logits = jnp.einsum("nw,vw->nv", states, embedding, preferred_element_type=jnp.float32)
    table = embedding.astype(jnp.float32)
    label = (1 - smoothing) * table[targets] + smoothing * table.mean(0)
    losses = jax.nn.logsumexp(logits, axis=-1) - (states * label).sum(-1)
    return jnp.where(targets != PAD, losses, 0).sum()
