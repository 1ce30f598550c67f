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
    """Label-smoothed cross-entropy, summed over the targets of every stream that are not padding.

    Logits are linear in the embedding, so the smoothed label's logit needs no one-hot vector.
    """
    flat = readout._replace(states=readout.states.reshape(targets.size, -1))
    # Rounded as it is for the logits, so that the two terms agree.
    table = jnp.asarray(readout.embedding, readout.states.dtype).astype(jnp.float32)
    label = (1 - smoothing) * table[targets.ravel()] + smoothing * table.mean(0)
    losses = jax.nn.logsumexp(flat.logits(), axis=-1) - (flat.states * label).sum(-1)
    return jnp.where(targets.ravel() != PAD, losses, 0).sum()
