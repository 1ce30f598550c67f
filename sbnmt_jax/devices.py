"""How inference uses this host's devices: a few batch shapes, each shared between all of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sbnmt_jax import files
from sbnmt_jax.config.schema import ModelConfig
from sbnmt_jax.errors import out_of_memory
from sbnmt_jax.models.interface import Params
from sbnmt_jax.models.precision import compute_dtype

T = TypeVar("T")
Shape = tuple[int, int]  # Rows, and positions in each.

WHOLE, SPLIT = PartitionSpec(), PartitionSpec("sentences")

# Hypotheses times positions on one device. A CPU does best with what fits its caches.
_CPU_BUDGET, _ACCELERATOR_BUDGET = 4096, 65_536


def cache_compilations() -> None:
    """Keeps compiled programs between processes, unless the user has set that up already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        except OSError:  # A read-only home costs time, but is no reason to fail.
            return
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), SPLIT[0])


def place(params: Params, config: ModelConfig) -> Params:
    """A copy on each device, with the matrices cast once and not at every step."""
    dtype = compute_dtype(config)
    params = jax.tree.map(lambda x: x.astype(dtype) if x.ndim > 1 else x, params)
    return jax.device_put(params, NamedSharding(local_mesh(), WHOLE))


def batches(
    lengths: Sequence[int], max_length: int, hypotheses: int, batch_size: int
) -> Iterator[tuple[list[int], Shape]]:
    """Indices sorted by length. Lengths up to `max_length` share at most four shapes."""
    groups = defaultdict(list)
    for i in sorted(range(len(lengths)), key=lengths.__getitem__):
        groups[_width(lengths[i], max_length + 1)].append(i)
    devices = jax.local_device_count()
    budget = _CPU_BUDGET if jax.default_backend() == "cpu" else _ACCELERATOR_BUDGET
    for width, group in groups.items():
        full = -(-batch_size // devices) or max(1, budget // (width * hypotheses))
        rows = 1
        while rows * devices < len(group):  # Few sentences make do with a power of 4.
            rows *= 4
        rows = min(rows, full) * devices
        for start in range(0, len(group), rows):
            yield group[start : start + rows], (rows, width)


def _width(length: int, widest: int) -> int:
    narrower = [widest // n for n in (8, 4, 2) if length < widest // n >= 16]
    return narrower[0] if narrower else widest << (length // widest).bit_length()


def results(
    work: Iterable[tuple[list[int], Shape]], run: Callable[[list[int], Shape], T]
) -> Iterator[tuple[list[int], T]]:
    """Each batch's result on the host. One is unpacked while the next is on the devices."""
    with out_of_memory("Lower the batch size (--batch_size, search.batch_size) or the beam."):
        waiting = []
        for chosen, shape in work:
            waiting.append((chosen, run(chosen, shape)))
            if len(waiting) > 1:
                yield waiting[0][0], jax.device_get(waiting.pop(0)[1])
        yield from ((chosen, jax.device_get(result)) for chosen, result in waiting)
