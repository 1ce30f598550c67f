"""Beam search in `jax.lax.while_loop`: SB with two directions, ordinary with one.

The beam's slots are shared equally between the directions, and each direction is pruned alone.
An empty slot has the score -inf.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.search.strategies import LengthPenalty, Pairing, gnmt, pair_by_rank
from sbnmt_jax.search.top_k import best_continuations
from sbnmt_jax.symbols import EOS, PAD, R2L


class Decoder(NamedTuple):
    """All that search knows of a model. `models.interface.Model` describes the three."""

    start: Callable[..., Any]
    step: Callable[..., tuple[Float[Array, "batch beam vocab"], Any]]
    reorder: Callable[..., Any]


@dataclass(frozen=True)
class Search:
    beam_size: int = 4
    length_penalty: LengthPenalty = gnmt
    alpha: float = 1.0
    pairing: Pairing = pair_by_rank
    min_length: int = 1  # The fewest tokens before EOS.
    wait_for_live: bool = True  # False is the paper's rule: stop once `beam_size` have finished.


class Rules(NamedTuple):
    """What may be written. A hypothesis ends only once it holds a token that is not blank."""

    directions: Int[Array, " directions"]  # As start tokens, so L2R and R2L share a program.
    limits: Int[Array, " batch"]  # The most tokens before EOS.
    banned: Bool[Array, " vocab"]
    blank: Bool[Array, " vocab"]
    stragglers: Int[Array, ""] | int = 0  # The last so many are given up, and get no hypothesis.


class Hypotheses(NamedTuple):
    """Finished hypotheses, best first, padded and without EOS."""

    tokens: Int[Array, "batch beam steps"]
    scores: Float[Array, "batch beam"]
    directions: Int[Array, "batch beam"]


class _Live(NamedTuple):
    tokens: Int[Array, "batch directions slots steps"]
    last: Int[Array, "batch directions slots"]
    log_probs: Float[Array, "batch directions slots"]
    has_text: Bool[Array, "batch directions slots"]


class _State(NamedTuple):
    time: Int[Array, ""]
    model: Any
    live: _Live
    finished: Hypotheses
    done: Bool[Array, " batch"]


def beam_search(
    decoder: Decoder,
    source: Int[Array, "batch source_time"],
    rules: Rules,
    search: Search,
    steps: int,
) -> Hypotheses:
    """Returns hypotheses in reading order. `steps` must exceed every limit in `rules`."""
    batch, beam = len(source), search.beam_size
    shape = (batch, len(rules.directions), beam // len(rules.directions))
    state = _State(
        time=jnp.int32(0),
        model=decoder.start(source, beam, steps),
        live=_Live(
            tokens=jnp.full((*shape, steps), PAD),
            last=jnp.broadcast_to(rules.directions[:, None], shape),
            log_probs=jnp.full(shape, -jnp.inf, jnp.float32).at[..., 0].set(0),
            has_text=jnp.zeros(shape, bool),
        ),
        finished=Hypotheses(
            tokens=jnp.full((batch, beam, steps), PAD),
            scores=jnp.full((batch, beam), -jnp.inf, jnp.float32),
            directions=jnp.full((batch, beam), rules.directions[0]),
        ),
        done=(source == PAD).all(-1),
    )
    state = jax.lax.while_loop(
        lambda state: (~state.done).sum() > rules.stragglers,
        lambda state: _advance(state, decoder, rules, search),
        state,
    )
    scores = jnp.where(state.done[:, None], state.finished.scores, -jnp.inf)
    return _in_reading_order(state.finished._replace(scores=scores))


def _advance(state: _State, decoder: Decoder, rules: Rules, search: Search) -> _State:
    """Extends every live hypothesis by one token."""
    time, live = state.time, state.live
    batch, directions, slots = live.last.shape
    first_slot = jnp.arange(directions)[:, None] * slots

    partners = None
    if directions == 2:
        partners = _flat(search.pairing(live.log_probs) + jnp.flip(first_slot))
    logits, model = decoder.step(state.model, _flat(live.last), time, partners)
    logits = logits.reshape(batch, directions, slots, -1)

    # At most `slots` candidates end here, so twice as many always refill the beam.
    log_probs, parents, tokens = best_continuations(
        jnp.where(_allowed(live, rules, time, search.min_length), logits, -jnp.inf),
        live.log_probs - jax.nn.logsumexp(logits, axis=-1),
        2 * slots,
    )
    ends = tokens == EOS
    penalty = search.length_penalty(time + 1.0, search.alpha)

    admitted = ends & ~state.done[:, None, None]
    ended = Hypotheses(
        tokens=_take(live.tokens, parents[..., :slots]),
        scores=jnp.where(admitted, log_probs / penalty, -jnp.inf)[..., :slots],
        directions=jnp.broadcast_to(rules.directions[:, None], live.last.shape),
    )
    finished = _keep_best(state.finished, jax.tree.map(_flat, ended))

    log_probs, kept = jax.lax.top_k(jnp.where(ends, -jnp.inf, log_probs), slots)
    parents, tokens = _take(parents, kept), _take(tokens, kept)
    live = _Live(
        tokens=_take(live.tokens, parents).at[..., time].set(tokens),
        last=tokens,
        log_probs=log_probs,
        has_text=_take(live.has_text, parents) | ~rules.blank[tokens],
    )

    enough = finished.scores[:, -1] > -jnp.inf
    if search.wait_for_live:
        enough &= log_probs.max((1, 2)) / penalty <= finished.scores[:, 0]
    done = state.done | enough | (time >= rules.limits)
    model = decoder.reorder(model, _flat(parents + first_slot))
    return _State(time + 1, model, live, finished, done)


def _allowed(
    live: _Live, rules: Rules, time: Int[Array, ""], min_length: int
) -> Bool[Array, "batch directions slots vocab"]:
    is_eos = jnp.arange(len(rules.banned)) == EOS
    room = (rules.limits - time)[:, None, None, None]
    leads_to_text = ~is_eos & ((room > 1) | ~rules.blank)
    banned = rules.banned | (is_eos & (time < min_length))
    return jnp.where(room > 0, ~banned & (live.has_text[..., None] | leads_to_text), is_eos)


def _keep_best(old: Hypotheses, new: Hypotheses) -> Hypotheses:
    both = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), old, new)
    _, best = jax.lax.top_k(both.scores, old.scores.shape[1])
    return Hypotheses(*(_take(x, best) for x in both))


def _in_reading_order(found: Hypotheses) -> Hypotheses:
    lengths = (found.tokens != PAD).sum(-1, keepdims=True)
    columns = jnp.arange(found.tokens.shape[-1])
    mirrored = (found.directions == R2L)[..., None] & (columns < lengths)
    order = jnp.where(mirrored, lengths - 1 - columns, columns)
    return found._replace(tokens=_take(found.tokens, order))


def _flat(x: Array) -> Array:
    """Merges the direction and slot axes into the beam axis."""
    return x.reshape(len(x), -1, *x.shape[3:])


def _take(x: Array, index: Int[Array, "*batch chosen"]) -> Array:
    """Gathers along the last axis of `index`, and keeps any further axes of `x`."""
    axis = index.ndim - 1
    index = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
    return jnp.take_along_axis(x, index, axis, mode="promise_in_bounds")
