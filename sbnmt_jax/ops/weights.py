"""The weights that a layer declares as quantisable, and the form that they take for inference."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int8

from sbnmt_jax.ops.precision import compute_dtype, is_int8

Params = dict[str, Any]  # Nested, with arrays as leaves.
Variables = dict[str, Params]  # What a module's `init` returns, by collection.

KERNELS, TABLES = "kernels", "tables"  # The collections in which `init` notes the declarations.


class Transposed(NamedTuple):
    """A kernel with a row for each output, as inference wants it. In int8, each has a scale."""

    rows: Float[Array, "outputs inputs"] | Int8[Array, "outputs inputs"]
    scales: Float[Array, "outputs 1"] | None = None


Kernel = Float[Array, "inputs outputs"] | Transposed
Table = Float[Array, "vocab width"] | Transposed  # An embedding, which is the output layer's rows.


def kernel(layer: nn.Module, name: str, shape: tuple[int, int]) -> Any:
    """Declares a `Kernel`, for use with `products.product`."""
    return _declared(layer, KERNELS, name, nn.initializers.lecun_normal(), shape)


def table(layer: nn.Module, name: str, shape: tuple[int, int]) -> Any:
    """Declares a `Table`, for use with `products.look_up` or in a `Readout`."""
    return _declared(layer, TABLES, name, nn.initializers.normal(shape[1] ** -0.5), shape)


def _declared(
    layer: nn.Module,
    kind: str,
    name: str,
    init: nn.initializers.Initializer,
    shape: tuple[int, int],
) -> Any:
    if not layer.is_initializing():  # `param` would refuse a transposed one.
        return jax.tree.map(jnp.asarray, layer.get_variable("params", name))
    layer.put_variable(kind, name, ())
    return layer.param(name, init, shape)


def for_inference(params: Params, declared: Variables, precision: str) -> Params:
    """With the matrices cast and laid out once, and not at every step."""
    dtype = compute_dtype(precision)
    narrow = jnp.dtype("int8") if is_int8(precision) else dtype
    kernels, tables = (flatten_dict(declared.get(kind, {})) for kind in (KERNELS, TABLES))

    def prepare(path: tuple[str, ...], x: Any) -> Any:
        if isinstance(x, Transposed) or x.ndim < 2:
            return x
        if path in kernels or path in tables:
            return transposed(x if path in kernels else x.T, narrow)
        return x.astype(dtype)

    return unflatten_dict({path: prepare(path, x) for path, x in flatten_dict(params).items()})


def transposed(matrix: Float[Array | np.ndarray, "inputs outputs"], dtype: jnp.dtype) -> Transposed:
    rows: Any = np.ascontiguousarray(matrix.T)  # NumPy compiles nothing for each shape.
    return Transposed._make(quantised(rows) if dtype == jnp.int8 else (rows.astype(dtype), None))


def quantised(
    x: Float[Array | np.ndarray, "rows n"],
) -> tuple[Int8[Array | np.ndarray, "rows n"], Float[Array | np.ndarray, "rows 1"]]:
    """Row by row, so that no sentence depends on the others in its batch."""
    sizes: Any = abs(x)
    scales = sizes.max(-1, keepdims=True) / 127 + 1e-30
    return (x / scales).round().astype(jnp.int8), scales
