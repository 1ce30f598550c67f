"""How inference uses this host's devices: weights on each, and every batch shared between them."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sbnmt_jax.models.interface import Model, declared
from sbnmt_jax.ops.precision import exact_products
from sbnmt_jax.ops.weights import Params, for_inference
from sbnmt_jax.runtime.errors import out_of_memory
from sbnmt_jax.storage.blueprint import Blueprint

Member = tuple[Blueprint, Params]  # Of an ensemble, or a model by itself.
Models = tuple[Model, ...]

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("sentences")


def place(blueprint: Blueprint, params: Params) -> Params:
    """A copy on each device, in the form that inference wants. Placing it again costs nothing."""
    model = blueprint.model()
    members = [own for _, own in blueprint.members(params)]
    prepared = [for_inference(own, declared(model), model.precision) for own in members]
    return on_each(blueprint.joined(prepared))


def on_each[T](arrays: T) -> T:
    """For what every call reads, which would otherwise be sent to the devices with each."""
    return jax.device_put(arrays, NamedSharding(_mesh(), _WHOLE))


@functools.partial(jax.jit, static_argnums=(0, 1), static_argnames=("steps", "rows"))
def sharded[T](
    function: Callable[..., T],
    models: Models,
    params: Sequence[Params],
    split: Any,
    *whole: Any,
    **sizes: int,
) -> T:
    """`function(models, params, share, *whole, **sizes)`, each device taking a share of `split`."""

    def on_device(params: Sequence[Params], share: Any, whole: Any) -> T:
        with exact_products(models[0].precision):
            return function(models, params, share, *whole, **sizes)

    specs = (_WHOLE, _SPLIT, _WHOLE)
    run = jax.shard_map(on_device, mesh=_mesh(), in_specs=specs, out_specs=_SPLIT, check_vma=False)
    return run(params, split, whole)


def rows_for(count: int, most: int) -> int:
    """Rows on each device. Few sentences make do with a power of 4, which keeps shapes few."""
    rows = 1
    while rows * jax.local_device_count() < count:
        rows *= 4
    return min(rows, max(1, most))


def results[Job, T](jobs: Iterable[Job], run: Callable[[Job], T]) -> Iterator[tuple[Job, T]]:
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
