"""The number format in which a model computes. Its weights are always stored in float32."""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp

from sbnmt_jax.ops.backend import on_cpu


def compute_dtype(precision: str) -> jnp.dtype:
    """Of the activations. In int8, only the factors of a product are quantised."""
    if precision in ("auto", "int8", "fastest"):
        return jnp.dtype("float32" if on_cpu() else "bfloat16")
    return jnp.dtype(precision)


def is_int8(precision: str) -> bool:
    return precision == "int8" or (precision == "fastest" and on_cpu())


def exact_products(precision: str) -> AbstractContextManager[object]:
    """Left alone, GPUs and TPUs round the factors of a float32 product to fewer bits."""
    exact = compute_dtype(precision) == jnp.float32
    return jax.default_matmul_precision("highest" if exact else "default")
