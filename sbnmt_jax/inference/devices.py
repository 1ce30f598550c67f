"""How inference uses this host's devices: weights on each, and every batch shared between them."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sbnmt_jax.models.interface import Model, declared
from sbnmt_jax.ops.backend import inference_options, on_cpu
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


@functools.cache
def sharded(function: Callable[..., Any], models: Models, **sizes: int) -> jax.stages.Wrapped:
    """`function(models, params, share, *whole, **sizes)`, each device taking a share of the rows.

    >>> sharded(log_probs, models)(params, batch)
    """

    def on_device(params: Sequence[Params], share: Any, whole: Any) -> Any:
        with exact_products(models[0].precision):
            return function(models, params, share, *whole, **sizes)

    def on_all(params: Sequence[Params], split: Any, *whole: Any) -> Any:
        mesh, specs = _mesh(), (_WHOLE, _SPLIT, _WHOLE)
        run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=_SPLIT, check_vma=False)
        return run(params, split, whole)

    return jax.jit(on_all, compiler_options=inference_options())


def rows_for(count: int, most: int) -> int:
    """Rows on each device. Few sentences make do with a power of 4, which keeps shapes few."""
    rows = 1
    while rows * jax.local_device_count() < count:
        rows *= 4
    return min(rows, max(1, most))


def all_rows(most: int) -> list[int]:
    """Each number that `rows_for` can give."""
    return sorted({rows_for(4**n * jax.local_device_count(), most) for n in range(16)})


def lanes(blueprint: Blueprint) -> int:
    """How many jobs each device runs side by side. A small model cannot keep two cores busy."""
    return max(1, blueprint.config.train.cpu_devices // jax.local_device_count()) if on_cpu() else 1


def asked_rows(blueprint: Blueprint) -> int:
    """The share of `search.batch_size` that one job has on one device; 0 if none is set."""
    return -(-blueprint.config.search.batch_size // (jax.local_device_count() * lanes(blueprint)))


def results[Job, T](
    jobs: Iterable[Job], run: Callable[[Job], T], lanes: int
) -> Iterator[tuple[Job, T]]:
    """Each job's result on the host. One is unpacked while the next are on the devices."""

    def finished(job: Job) -> tuple[Job, T]:
        return job, jax.device_get(run(job))

    advice = "Lower the batch size (--batch_size, search.batch_size) or the beam."
    # Programs that one thread starts would run one after another.
    pool, waiting = ThreadPoolExecutor(lanes), list[Future[tuple[Job, T]]]()
    with out_of_memory(advice), contextlib.ExitStack() as ending:
        ending.callback(pool.shutdown, wait=False, cancel_futures=True)  # Ctrl-C waits for none.
        for job in jobs:
            waiting.append(pool.submit(finished, job))
            if len(waiting) > lanes:
                yield waiting.pop(0).result()
        yield from map(Future.result, waiting)


def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), _SPLIT[0])
