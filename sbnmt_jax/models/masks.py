"""Who sees what: in packed rows under teacher forcing, and in the cache during search.

Each direction has a cache, in which slot s writes cell `column * slots + s`, and no cell ever
moves. A hypothesis is the set of cells on its path, so following a parent or a partner gathers a
small mask alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from sbnmt_jax.symbols import PAD, Beam

Mask = Bool[Array, "batch groups queries cells"]
Paths = Bool[Array, "batch directions slots cells"]
Slots = Int[Array, "batch directions slots"]


class View(NamedTuple):
    """The cells that each query sees, the same in every layer."""

    own: Mask
    partner: Mask | None = None  # Of the other group's cells.
    sources: tuple[Bool[Array, "batch 1 all_queries source_time"], ...] = ()
    write_at: Int[Array, ""] | int = 0  # The first cache cell of this search step.


def starts(segments: Int[Array, "rows time"]) -> Bool[Array, "rows time"]:
    """The first column of each packed sentence."""
    return segments != jnp.pad(segments[:, :-1], [(0, 0), (1, 0)], constant_values=-1)


def ends(segments: Int[Array, "rows time"]) -> Bool[Array, "rows time"]:
    return starts(segments[:, ::-1])[:, ::-1]


def positions(segments: Int[Array, "rows time"]) -> Int[Array, "rows time"]:
    """Counts from 0 again in each packed sentence."""
    columns = jnp.arange(segments.shape[1])
    return columns - jax.lax.cummax(jnp.where(starts(segments), columns, 0), axis=1)


def same_sentence(
    queries: Int[Array, "rows queries"], cells: Int[Array, "rows cells"]
) -> Bool[Array, "rows 1 queries cells"]:
    return queries[:, None, :, None] == cells[:, None, None, :]


def teacher_forced(
    inputs: Int[Array, "rows streams time"],
    segments: Int[Array, "rows time"],
    *source_segments: Int[Array, "rows source_time"],
) -> View:
    """Step t sees steps 0..t of its sentence, in its own stream and in the other."""
    streams, time = inputs.shape[1:]
    causal = jnp.tril(jnp.ones((time, time), bool))
    own = same_sentence(segments, segments) & causal & (inputs != PAD)[:, :, None, :]
    sources = tuple(same_sentence(jnp.tile(segments, streams), s) for s in source_segments)
    return View(own, jnp.flip(own, 1) if streams == 2 else None, sources)


def no_paths(batch: int, beam: Beam, steps: int) -> Paths:
    return jnp.zeros((batch, *beam, steps * beam.slots), bool)


def searching(paths: Paths, column: Int[Array, ""], partners: Slots | None) -> View:
    """`own` is `paths`, each grown by the cell that its hypothesis writes at this step."""
    slots, cells = paths.shape[2:]
    paths |= jnp.arange(cells) == column * slots + jnp.arange(slots)[:, None]
    partner = None if partners is None else follow(jnp.flip(paths, 1), partners)
    return View(paths, partner, write_at=column * slots)


def follow(by_slot: PyTree, slots: Slots) -> PyTree:
    """Gives each slot the entry of the slot that it names."""
    take = jax.vmap(jax.vmap(lambda entries, named: entries[named]))
    return jax.tree.map(lambda x: take(x, slots), by_slot)


def remember(cache: Array, cells: Array, view: View, axis: int) -> Array:
    """The cache, with this step's cells written in place."""
    return jax.lax.dynamic_update_slice_in_dim(cache, cells, view.write_at, axis)
