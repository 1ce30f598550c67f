"""Several models as one, whose probability of a token is the mean of theirs."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sbnmt_jax.search.beam import Decoder
from sbnmt_jax.search.strategies import Logits


def log_mean(log_probs: Sequence[Float[Array, "*shape"]]) -> Float[Array, "*shape"]:
    return jax.nn.logsumexp(jnp.stack(log_probs), axis=0) - jnp.log(len(log_probs))


def ensemble(decoders: Sequence[Decoder]) -> Decoder:
    """Its state is the list of theirs."""
    if len(decoders) == 1:
        return decoders[0]

    def start(*arguments: Any) -> list[Any]:
        return [decoder.start(*arguments) for decoder in decoders]

    def step(states: list[Any], *arguments: Any) -> tuple[Logits, list[Any]]:
        steps = [d.step(state, *arguments) for d, state in zip(decoders, states, strict=True)]
        log_probs = [jax.nn.log_softmax(logits) for logits, _ in steps]
        return log_mean(log_probs), [state for _, state in steps]

    def reorder(states: list[Any], *arguments: Any) -> list[Any]:
        return [d.reorder(state, *arguments) for d, state in zip(decoders, states, strict=True)]

    return Decoder(start, step, reorder)
