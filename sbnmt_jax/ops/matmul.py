"""The matrix product, in the forms for which XLA has fast CPU kernels.

Those need a 32-bit result, and factors that come straight from memory: given a transposed array,
XLA picks a slower kernel, or widens a bfloat16 product to float32.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Num

from sbnmt_jax.ops.backend import on_cpu

Left = Num[Array, "*batch m k"]
Right = Num[Array, "*batch k n"]
Rows = Num[Array, "*batch n k"]  # A right factor, stored transposed.
Result = Num[Array, "*batch m n"]

# Without it, XLA rewrites a product back into its slow form.
_barrier = jax.lax.optimization_barrier


def matmul(a: Left, b: Right, dtype: DTypeLike) -> Result:
    """`a @ b` as `dtype`."""
    return _matmul(a, b, False, dtype)


def by_rows(a: Num[Array, "m k"], rows: Num[Array, "n k"], dtype: DTypeLike) -> Num[Array, "m n"]:
    """`a @ rows.T` as `dtype`."""
    if on_cpu() and len(a) == 1 and a.dtype == jnp.float32:
        # XLA's kernel for one row takes far longer than its kernel for two.
        return _barrier(by_rows(jnp.pad(a, [(0, 1), (0, 0)]), rows, dtype))[:1]
    if on_cpu() and _few(a, len(rows)):
        # XLA copies the right factor before it starts, so that should be the small one.
        return _barrier(_matmul(rows, a, True, dtype)).T
    return _matmul(a, rows, True, dtype)


def _few(a: Num[Array, "m k"], n: int) -> bool:
    """Whether transposing the result, within the CPU's cache, costs less than copying the rows."""
    m, k = a.shape
    if a.dtype == jnp.float32:
        return 4 * m <= k and m * n <= 2**20
    return a.dtype == jnp.int8 and m <= 8  # Narrow rows are quick to copy.


def _matmul(a: Left, b: Right | Rows, transposed: bool, dtype: DTypeLike) -> Result:
    if dtype == jnp.int32 or (dtype == a.dtype and not on_cpu()):
        return _dot(a, b, transposed, dtype)
    return _in_float32(a, b, transposed).astype(dtype)


def _dot(a: Left, b: Right | Rows, transposed: bool, dtype: DTypeLike = jnp.float32) -> Result:
    axes = "...mk,...nk->...mn" if transposed else "...mk,...kn->...mn"
    return jnp.einsum(axes, a, b, preferred_element_type=dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _in_float32(a: Left, b: Right | Rows, transposed: bool) -> Result:
    """Its gradients are products in the factors' own precision, where JAX's would be float32."""
    return _dot(a, b, transposed)


def _gradients(
    transposed: bool, factors: tuple[Left, Right | Rows], change: Result
) -> tuple[Left, Right | Rows]:
    a, b = factors
    change = change.astype(a.dtype)
    of_b = _by_columns(change, a) if transposed else _by_columns(a, change)
    return _dot(change, b, not transposed).astype(a.dtype), of_b.astype(b.dtype)


def _by_columns(a: Float[Array, "*batch k m"], b: Right) -> Result:
    """`a.mT @ b`. On a CPU transposing is slow, so it is done to the smaller factor."""
    if not on_cpu():
        return _dot(a.mT, b, False)
    if a.shape[-1] > b.shape[-1]:
        return _by_columns(b, a).mT
    # Unless it is flattened, XLA still sees a transposed array, and widens bfloat16.
    written_out = _barrier(a.mT.ravel()).reshape(a.mT.shape)
    return _barrier(_dot(written_out, b, False))


_in_float32.defvjp(lambda a, b, transposed: (_dot(a, b, transposed), (a, b)), _gradients)
