"""Products of activations and weights, where nearly all of a model's time goes."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int8

from sbnmt_jax.models.precision import on_cpu

Inputs = Float[Array, "*positions inputs"]
Outputs = Float[Array, "*positions outputs"]
Kernel = Float[Array, "inputs outputs"]
Left = Float[Array, "*batch m k"]
Right = Float[Array, "*batch k n"]
Result = Float[Array, "*batch m n"]

_kept = jax.lax.optimization_barrier  # Without it, XLA rewrites a product back into its slow form.


class Packed(NamedTuple):
    """A kernel laid out for inference. In int8, each output has a scale of its own."""

    rows: Float[Array, "outputs inputs"] | Int8[Array, "outputs inputs"]
    scales: Float[Array, "outputs 1"] | None = None


Table = Float[Array, "vocab width"] | Packed  # An embedding, which is the output layer's rows.


def pack(kernel: Kernel, dtype: jnp.dtype) -> Packed:
    rows: Any = np.ascontiguousarray(kernel.T)  # NumPy compiles nothing for each shape.
    return Packed(*_quantised(rows)) if dtype == jnp.int8 else Packed(rows.astype(dtype))


def weight(
    module: nn.Module, name: str, initial: nn.initializers.Initializer, shape: tuple[int, int]
) -> Array | Packed:
    """Like `module.param`, but what is stored under the name may have been packed."""
    if module.is_initializing():
        return module.param(name, initial, shape)
    return module.get_variable("params", name)


def look_up(table: Table, ids: Int[Array, "*positions"]) -> Float[Array, "*positions width"]:
    if not isinstance(table, Packed):
        return jnp.asarray(table)[ids]
    return table.rows[ids] if table.scales is None else table.rows[ids] * table.scales[ids]


def product(x: Inputs, kernel: Kernel | Packed, dtype: jnp.dtype) -> Outputs:
    """`x @ kernel`, with the factors in the precision of `x` and the result in `dtype`."""
    flat = x.reshape(-1, x.shape[-1])
    if not isinstance(kernel, Packed):
        y = matmul(flat, kernel.astype(x.dtype), dtype)
    elif kernel.scales is not None:
        whole, scales = _quantised(flat)
        sums = jnp.einsum(
            "pi,oi->po", whole, kernel.rows, precision="default", preferred_element_type=jnp.int32
        )
        y = sums * scales * kernel.scales.T
    elif on_cpu() and x.dtype == jnp.float32 and _few(len(flat), *kernel.rows.shape):
        # XLA copies the right factor before it starts, so that should be the small one.
        y = _kept(matmul(kernel.rows, flat.T, dtype)).T
    else:
        y = matmul(flat, kernel.rows.T, dtype)
    return y.astype(dtype).reshape(*x.shape[:-1], -1)


def matmul(a: Left, b: Right, dtype: jnp.dtype) -> Result:
    """`a @ b` as `dtype`."""
    if on_cpu():
        return _cpu_matmul(a, b).astype(dtype)
    return jnp.matmul(a, b, preferred_element_type=dtype)


def _few(positions: int, outputs: int, inputs: int) -> bool:
    """Whether transposing the result, within the CPU's cache, costs less than copying a kernel."""
    return 4 * positions <= inputs and positions * outputs <= 2**20


def _quantised(x: Float[Array, "rows n"]) -> tuple[Int8[Array, "rows n"], Float[Array, "rows 1"]]:
    """Row by row, so that no sentence depends on the others in its batch."""
    scales = abs(x).max(-1, keepdims=True) / 127 + 1e-30
    return (x / scales).round().astype(jnp.int8), scales


@jax.custom_vjp
def _cpu_matmul(a: Left, b: Right) -> Result:
    """XLA's fast CPU kernels need a float32 result, and a left factor that is not transposed."""
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _gradients(factors: tuple[Left, Right], change: Result) -> tuple[Left, Right]:
    a, b = factors
    change = change.astype(a.dtype)
    if a.shape[-1] <= change.shape[-1]:  # Transposing is slow, so the smaller one is chosen.
        of_b = _kept(matmul(_kept(a.mT), change, b.dtype))
    else:
        of_b = _kept(matmul(_kept(change.mT), a, b.dtype)).mT
    return matmul(change, b.mT, a.dtype), of_b


_cpu_matmul.defvjp(lambda a, b: (_cpu_matmul(a, b), (a, b)), _gradients)
