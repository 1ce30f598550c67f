"""Runs the search one step at a time, and notes what a hypothesis read at each."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from sbnmt_jax.inference.search_inputs import Query, limit_of, search_of, sources_of
from sbnmt_jax.inference.searcher import decoder_of
from sbnmt_jax.models.interface import Model
from sbnmt_jax.models.probes import ATTENTION
from sbnmt_jax.ops.precision import exact_products
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.search import beam
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import PAD, R2L, Direction, shares

_LONGEST = 100  # A picture grows with the square of this.


class Step(NamedTuple):
    """Tokens are in writing order, after the start token. Weights are means of layers and heads."""

    history: list[int]
    future: list[int]  # What the partner of this step had written.
    written: int
    weights: dict[str, Float[np.ndarray, " keys"]]  # By history, future and source.


class Path(NamedTuple):
    direction: Direction
    tokens: list[int]  # In writing order, with EOS if it finished.
    score: float | None
    steps: list[Step]

    @property
    def in_reading_order(self) -> list[int]:
        words = self.tokens if self.score is None else self.tokens[:-1]
        return words[::-1] if self.direction == R2L else words


class _Moment(NamedTuple):
    tokens: Int[Any, "directions slots steps"]  # Before the step.
    seen: dict[str, Any]  # By direction and slot: each kind of weights, and the partners.


def longest_drawn(blueprint: Blueprint) -> int:
    """In subwords. Every source is padded to it, so that all share one compiled step."""
    return min(blueprint.config.data.max_length, _LONGEST)


def trace(blueprint: Blueprint, params: Params, source: Sequence[int]) -> list[Path]:
    """The finished hypotheses, best first, and then each direction's best live one.

    Of a model that writes halves, the two of its best hypothesis.
    """
    model, search, longest = blueprint.model(), search_of(blueprint), longest_drawn(blueprint)
    sources = sources_of(blueprint, {0: Query(source)}, (1, longest + 1))
    moments: list[_Moment] = []
    with exact_products(model.precision):
        state = _begin(model, limit_of(blueprint, longest) + 1, params, sources, search)
        while not state.done[0]:
            before = state.live.tokens
            state, seen = _advance(model, params, state, len(moments), search)
            moment = jax.tree.map(lambda x: np.asarray(x)[0], _Moment(before, seen))
            if "source" in seen:
                moment.seen["source"] = moment.seen["source"][..., : len(source) + 1]
            moments.append(moment)

    directions = blueprint.search_directions
    starts = list(map(model.special.start, directions))
    finished = zip(*(np.asarray(x)[0].tolist() for x in state.finished), strict=True)
    if search.halves:
        padded, best, _ = next(finished)
        words, eos = list(filter(None, padded)), [model.special.eos]
        left, last = shares(len(words))
        both = {0: (words[:left] + eos)[: last + 1], 1: words[left:][::-1] + eos}
        return [
            Path(way, both[side], best, _steps(moments, starts, both, side))
            for side, way in enumerate(directions)
        ]
    ends: list[tuple[Direction, list[int], float | None]] = [
        (directions[stream], [*filter(None, tokens), model.special.eos], score)
        for tokens, score, stream in finished
        if score > -np.inf
    ]
    for direction, tokens in zip(directions, moments[-1].tokens[:, 0].tolist(), strict=True):
        ends.append((direction, [token for token in tokens if token != PAD], None))
    paths = []
    for way, tokens, score in ends:
        side = directions.index(way)
        paths.append(Path(way, tokens, score, _steps(moments, starts, {side: tokens}, side)))
    return paths


@jax.jit(static_argnums=(0, 1))
def _begin(
    model: Model,
    steps: int,
    params: Params,
    sources: beam.Sources,
    search: beam.Search,
) -> beam.State:
    return beam.begin(decoder_of(model, params), sources, search, steps)


@jax.jit(static_argnums=0)
def _advance(
    model: Model,
    params: Params,
    state: beam.State,
    clock: Int[Array, ""],
    search: beam.Search,
) -> tuple[beam.State, dict[str, Array]]:
    seen: dict[str, Array] = {}

    def step(*arguments: Any) -> Any:
        result, sown = model.apply({"params": params}, *arguments, method="step", mutable=ATTENTION)
        layers = defaultdict(list)
        for path, weights in flatten_dict(sown.get(ATTENTION, {})).items():
            if path[-1] in ("history", "future", "source"):
                layers[path[-1]].append(weights.mean(2))
        seen.update({name: jnp.stack(weights).mean(0) for name, weights in layers.items()})
        if "future" in seen:
            seen["partners"] = arguments[-1]
        return result

    decoder = decoder_of(model, params)._replace(step=step)
    return beam.advance(state, clock, decoder, search), seen


def _steps(
    moments: list[_Moment], starts: list[int], written: dict[int, list[int]], side: int
) -> list[Step]:
    """`written` tells a hypothesis from the others: its tokens by side, or both of its halves."""
    return [_step(moments[t], starts, written, side, t) for t in range(len(written[side]))]


def _step(
    moment: _Moment, starts: list[int], written: dict[int, list[int]], side: int, time: int
) -> Step:
    seen, slots, tokens = moment.seen, moment.tokens.shape[1], written[side]
    prefixes = moment.tokens[..., :time].tolist()
    fits = (all(prefixes[d][s] == own[:time] for d, own in written.items()) for s in range(slots))
    slot = list(fits).index(True)  # Empty slots come last.
    weights = {name: x[side, slot] for name, x in seen.items() if name != "partners"}
    for name in weights.keys() - {"source"}:  # A path has one entry in each column of the cache.
        weights[name] = weights[name].reshape(-1, slots).sum(1)[: time + 1]
    future = []
    if "future" in seen:
        future = [starts[1 - side], *prefixes[1 - side][seen["partners"][side, slot]]]
    return Step([starts[side], *tokens[:time]], future, tokens[time], weights)
