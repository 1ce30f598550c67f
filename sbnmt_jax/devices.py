"""How inference uses this host's devices: weights on each, and every batch shared between them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sbnmt_jax import files
from sbnmt_jax.config.schema import ModelConfig
from sbnmt_jax.errors import out_of_memory
from sbnmt_jax.models.interface import Model, Params
from sbnmt_jax.models.precision import compute_dtype, exact_products
from sbnmt_jax.models.products import Packed, pack

T = TypeVar("T")
Job = TypeVar("Job")

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("sentences")

# The kernels of `layers.Dense`. A fusion's own layers are Flax's, and stay as they are.
_DENSE = re.compile(
    r"((_attention|decoder)/(query|output)|(project|bridge_\d+|encoder)/(key|value)"
    r"|feed_forward/(expand|output))/kernel$"
)


def cache_compilations() -> None:
    """Keeps compiled programs between processes, unless the user has set that up already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        except OSError:  # A read-only home costs time, but is no reason to fail.
            return
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def place(params: Params, config: ModelConfig) -> Params:
    """A copy on each device, with the matrices cast and laid out once and not at every step."""
    dtype = compute_dtype(config)
    packed = jnp.dtype("int8") if config.dtype == "int8" else dtype

    def prepare(path: jax.tree_util.KeyPath, x: Any) -> Any:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        if isinstance(x, Packed) or x.ndim < 2:
            return x
        if name.rpartition("/")[2] == "embedding":
            return pack(x.T, packed)
        return pack(x, packed) if _DENSE.search(name) else x.astype(dtype)

    params = jax.tree.map_with_path(prepare, params, is_leaf=lambda x: isinstance(x, Packed))
    return jax.device_put(params, NamedSharding(_mesh(), _WHOLE))


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames=("steps", "rows"))
def sharded(
    function: Callable[..., T], model: Model, params: Params, split: Any, *whole: Any, **sizes: int
) -> T:
    """`function(model, params, share, *whole, **sizes)`, each device taking a share of `split`."""

    def on_device(params: Params, share: Any, whole: Any) -> T:
        with exact_products(model.config):
            return function(model, params, share, *whole, **sizes)

    specs = (_WHOLE, _SPLIT, _WHOLE)
    run = jax.shard_map(on_device, mesh=_mesh(), in_specs=specs, out_specs=_SPLIT, check_vma=False)
    return run(params, split, whole)


def rows_for(count: int, most: int) -> int:
    """Rows on each device. Few sentences make do with a power of 4, which keeps shapes few."""
    rows = 1
    while rows * jax.local_device_count() < count:
        rows *= 4
    return min(rows, max(1, most))


def results(jobs: Iterable[Job], run: Callable[[Job], T]) -> Iterator[tuple[Job, T]]:
    """Each job's result on the host. One is unpacked while the next is on the devices."""
    with out_of_memory("Lower the batch size (--batch_size, search.batch_size) or the beam."):
        waiting = []
        for job in jobs:
            waiting.append((job, run(job)))
            if len(waiting) > 1:
                yield waiting[0][0], jax.device_get(waiting.pop(0)[1])
        yield from ((job, jax.device_get(result)) for job, result in waiting)


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), _SPLIT[0])
