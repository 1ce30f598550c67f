"""Learning-rate schedules and AdamW, from optax."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, PyTree

from sbnmt_jax.config.schema import TrainConfig
from sbnmt_jax.models.interface import Params


def schedule(config: TrainConfig) -> optax.Schedule:
    """Rises linearly to `learning_rate`, then falls linearly to 0 or as 1 / √step."""
    warmup = max(1, round(config.warmup * config.steps))

    def rate(completed: ArrayLike) -> Float[Array, ""]:
        step = jnp.asarray(completed) + 1
        if config.schedule == "inverse_sqrt":
            decay = jnp.sqrt(warmup / step)
        else:
            decay = (config.steps + 1 - step) / (config.steps + 1 - warmup)
        return config.learning_rate * jnp.minimum(step / warmup, decay)

    return rate


def _matrices(params: Params) -> PyTree[bool]:
    return jax.tree.map(lambda x: x.ndim > 1, params)


def optimizer(config: TrainConfig) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.scale_by_adam(config.beta1, config.beta2, config.epsilon),
        optax.add_decayed_weights(config.weight_decay, _matrices),
        optax.scale_by_learning_rate(schedule(config)),
    )
