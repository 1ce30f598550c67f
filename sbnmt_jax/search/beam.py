"""Beam search in `jax.lax.while_loop`: SB with two directions, ordinary with one.

The beam's slots are shared equally between the directions, and each direction is pruned alone.
An empty slot has the score -inf. With `halves`, the directions write one sentence between them.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PyTree, Shaped

from sbnmt_jax.search.constraints import AllOf, Constraint, Length
from sbnmt_jax.search.halves import Halves
from sbnmt_jax.search.strategies import (
    ByLength,
    Candidates,
    Choose,
    Logits,
    Pairing,
    Progress,
    Rank,
    most_likely,
    pair_by_rank,
)
from sbnmt_jax.symbols import PAD, Beam, Cursor, shares


class Decoder(NamedTuple):
    """All that search knows of a model. `models.interface.Model` describes the three."""

    start: Callable[..., Any]
    step: Callable[..., tuple[Logits, Any]]
    reorder: Callable[..., Any]


class Streams(NamedTuple):
    """The directions, as arrays, so that L2R and R2L share a compiled program."""

    starts: Int[Array, " directions"]  # The token that each is fed first.
    backward: Bool[Array, " directions"]
    eos: Int[Array, ""]


class Search(struct.PyTreeNode):
    """A search is its strategies.

    >>> Search(streams, beam_size=8, allow=(Length(least=3), Banned(mask)), rank=ByLength(0.6))
    """

    streams: Streams
    beam_size: int = struct.field(pytree_node=False, default=4)
    choose: Choose = struct.field(pytree_node=False, default=most_likely)
    allow: tuple[Constraint, ...] = (Length(),)
    pair: Pairing = struct.field(pytree_node=False, default=pair_by_rank)
    rank: Rank = ByLength()
    # False is the paper's rule: stop once `beam_size` have finished.
    wait_for_live: bool = struct.field(pytree_node=False, default=True)
    halves: Halves | None = None  # It goes with `halves.best_pairs` as `choose`.


class Sources(NamedTuple):
    tokens: Int[Array, "batch source_time"]  # A row of padding is done from the start.
    limits: Int[Array, " batch"]  # The most tokens before EOS.
    given: Mapping[str, Shaped[Array, "batch ..."]] = {}  # What strategies need, by name.


class Hypotheses(NamedTuple):
    """Finished hypotheses, best first, padded and without EOS."""

    tokens: Int[Array, "batch beam length"]
    scores: Float[Array, "batch beam"]
    streams: Int[Array, "batch beam"]  # Which of the directions wrote each.


class _Live(NamedTuple):
    tokens: Int[Array, "batch directions slots steps"]
    last: Int[Array, "batch directions slots"]
    log_probs: Float[Array, "batch directions slots"]
    memories: PyTree  # Of the constraints.


class State(NamedTuple):
    """Each array has the batch as its first axis."""

    model: Any
    live: _Live
    finished: Hypotheses
    time: Int[Array, " batch"]
    limits: Int[Array, " batch"]
    given: Mapping[str, Shaped[Array, "batch ..."]]
    done: Bool[Array, " batch"]


def beam_search(decoder: Decoder, sources: Sources, search: Search, steps: int) -> Hypotheses:
    """Returns hypotheses in reading order; none for a sentence that needs more than `steps`."""
    state = begin(decoder, sources, search, steps)
    _, state = until_done(len(state.done), state, jnp.int32(0), decoder, search)
    return in_reading_order(state.finished, search.streams)


def until_done(
    rows: Int[Array, ""] | int,
    state: State,
    clock: Int[Array, ""],
    decoder: Decoder,
    search: Search,
) -> tuple[Int[Array, ""], State]:
    """Advances until so many rows are done."""
    return jax.lax.while_loop(
        lambda loop: loop[1].done.sum() < rows,
        lambda loop: (loop[0] + 1, advance(loop[1], loop[0], decoder, search)),
        (clock, state),
    )


def begin(decoder: Decoder, sources: Sources, search: Search, steps: int) -> State:
    batch, beam, starts = len(sources.tokens), search.beam_size, search.streams.starts
    shape = (batch, len(starts), beam // len(starts))
    kept, length = (shape[-1], 2 * steps + 1) if search.halves else (beam, steps)
    return State(
        model=decoder.start(sources.tokens, Beam(*shape[1:]), steps),
        live=_Live(
            tokens=jnp.full((*shape, steps), PAD, jnp.int32),
            last=jnp.broadcast_to(starts[:, None], shape),
            log_probs=jnp.full(shape, -jnp.inf, jnp.float32).at[..., 0].set(0),
            memories=AllOf(search.allow).begin(shape),
        ),
        finished=Hypotheses(
            tokens=jnp.full((batch, kept, length), PAD, jnp.int32),
            scores=jnp.full((batch, kept), -jnp.inf, jnp.float32),
            streams=jnp.zeros((batch, kept), jnp.int32),
        ),
        time=jnp.zeros(batch, jnp.int32),
        limits=sources.limits,
        given=sources.given,
        done=(sources.tokens == PAD).all(-1),
    )


def advance(state: State, clock: Int[Array, ""], decoder: Decoder, search: Search) -> State:
    """Extends every live hypothesis by one token. `clock` counts the calls so far."""
    time, live, allow = state.time, state.live, AllOf(search.allow)
    _, directions, slots, steps = live.tokens.shape
    partners = search.pair(live.log_probs) if directions == 2 else None
    logits, model = decoder.step(state.model, live.last, Cursor(time, clock % steps), partners)

    limits = jnp.stack(shares(state.limits) if search.halves else [state.limits], axis=-1)
    progress = Progress(time, limits, state.given, search.streams.eos)
    offsets = live.log_probs - jax.nn.logsumexp(logits, axis=-1)
    candidates = search.choose(allow(logits, live.memories, progress), offsets, progress)
    log_probs, parents, tokens = candidates
    ends = tokens == progress.eos
    ends = ends[:, 1:] if search.halves else ends
    finished = _keep_best(state.finished, _ended(state, candidates, ends, search))

    log_probs, kept = jax.lax.top_k(jnp.where(ends, -jnp.inf, log_probs), slots)
    parents, tokens = _take(parents, kept), _take(tokens, kept)
    written, memories = jax.tree.map(lambda x: _take(x, parents), (live.tokens, live.memories))
    live = _Live(
        tokens=jnp.where(
            jnp.arange(steps) == time[:, None, None, None], tokens[..., None], written
        ),
        last=tokens,
        log_probs=log_probs,
        memories=allow.extend(memories, tokens),
    )

    enough = finished.scores[:, -1] > -jnp.inf
    if search.wait_for_live:
        enough &= _scores(log_probs.max((1, 2)), time, search) <= finished.scores[:, 0]
    done = state.done | enough | (time >= limits.min(-1))
    cut_short = ~done & (time + 1 == steps)
    finished = finished._replace(scores=jnp.where(cut_short[:, None], -jnp.inf, finished.scores))
    model = decoder.reorder(model, parents)
    return State(model, live, finished, time + 1, state.limits, state.given, done | cut_short)


def in_reading_order(found: Hypotheses, streams: Streams) -> Hypotheses:
    lengths = (found.tokens != PAD).sum(-1, keepdims=True)
    columns = jnp.arange(found.tokens.shape[-1])
    mirrored = streams.backward[found.streams][..., None] & (columns < lengths)
    order = jnp.where(mirrored, lengths - 1 - columns, columns)
    return found._replace(tokens=_take(found.tokens, order))


def _ended(
    state: State, candidates: Candidates, ends: Bool[Array, "batch _ candidates"], search: Search
) -> Hypotheses:
    """Those of each direction's best candidates that end at this step."""
    slots = state.live.last.shape[-1]
    log_probs, parents, last, ends = (x[..., :slots] for x in (*candidates, ends))
    scores = _scores(log_probs, state.time, search)
    scores = jnp.where(ends & ~state.done[:, None, None], scores, -jnp.inf)
    tokens = _take(state.live.tokens, parents)
    if search.halves:
        tokens, scores = search.halves(tokens, last, scores)
    streams = jnp.broadcast_to(jnp.arange(scores.shape[1])[:, None], scores.shape)
    return Hypotheses(*map(_flat, (tokens, scores, streams)))


def _scores(
    log_probs: Float[Array, "batch ..."], time: Int[Array, " batch"], search: Search
) -> Float[Array, "batch ..."]:
    parts = 2 if search.halves else 1
    return search.rank(parts * log_probs, parts * (time + 1))


def _keep_best(old: Hypotheses, new: Hypotheses) -> Hypotheses:
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), old, new)
    _, best = jax.lax.top_k(both.scores, old.scores.shape[1])
    return Hypotheses(*(_take(x, best) for x in both))


def _flat(x: Shaped[Array, "batch directions slots *rest"]) -> Shaped[Array, "batch beam *rest"]:
    return x.reshape(len(x), -1, *x.shape[3:])


def _take(x: Array, index: Int[Array, "*batch chosen"]) -> Array:
    """Gathers along the last axis of `index`, and keeps any further axes of `x`."""
    axis = index.ndim - 1
    index = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
    return jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")
