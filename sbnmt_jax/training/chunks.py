"""Any loss, taken a few rows at a time, so that a batch's logits are never all in memory."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from sbnmt_jax.models.interface import Readout
from sbnmt_jax.ops.backend import on_cpu
from sbnmt_jax.training.loss import TOTAL, Context, Loss, Terms

MOST_LOGITS = 2**26  # At once on a CPU: 256 MB, or 2,048 positions of a 32k vocabulary.
_ON_ACCELERATORS = 4  # Times as many, since each chunk makes several passes over the embedding.


def in_chunks(loss: Loss, readout: Readout, context: Context) -> Terms:
    """`loss(readout, context)`, for terms that are sums over rows and are 0 for padding."""
    targets = context.batch.targets
    rows, most = len(targets), MOST_LOGITS * (1 if on_cpu() else _ON_ACCELERATORS)
    chunks = min(rows, -(-targets.size * len(readout.embedding) // most))
    if chunks == 1:
        return loss(readout, context)
    each = -(-rows // chunks)

    def split(x: Array) -> Array:
        padding = [(0, -rows % each)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(-1, each, *x.shape[1:])

    states, batch = jax.tree.map(split, (readout.states, context.batch))
    steps, keys = jnp.full(len(states), context.step), jax.random.split(context.key, len(states))
    return _summed(loss, readout._replace(states=states), Context(batch, steps, keys))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _summed(loss: Loss, readout: Readout, contexts: PyTree) -> Terms:
    """The states and the contexts have the chunks as their first axis. Only the total is learnt."""
    return _with_gradient(loss, readout, contexts)[0]


def _with_gradient(loss: Loss, readout: Readout, contexts: PyTree) -> tuple[Terms, Readout]:
    """A chunk's gradient is taken while its logits are at hand, so none is computed twice."""

    def total(readout: Readout, context: Context) -> tuple[Float[Array, ""], Terms]:
        terms = loss(readout, context)
        return terms[TOTAL], terms

    def add(so_far: PyTree, chunk: tuple[Array, Context]) -> tuple[PyTree, PyTree]:
        gradient, terms = jax.grad(total, has_aux=True)(readout._replace(states=chunk[0]), chunk[1])
        return jax.tree.map(jnp.add, so_far, gradient[1:]), (terms, gradient.states)

    zeros = jax.tree.map(jnp.zeros_like, readout[1:])
    weights, (terms, states) = jax.lax.scan(add, zeros, (readout.states, contexts))
    return jax.tree.map(jnp.sum, terms), Readout(states, *weights)


def _scaled(loss: Loss, gradient: Readout, changes: Terms) -> tuple[Readout, None]:
    return jax.tree.map(lambda x: (x * changes[TOTAL]).astype(x.dtype), gradient), None


_summed.defvjp(_with_gradient, _scaled)
