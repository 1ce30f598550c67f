"""From a model's settings and its sentences to the strategies and arrays that a search takes."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sbnmt_jax.config.functions import function_of
from sbnmt_jax.config.schema import Config, SearchConfig
from sbnmt_jax.data.repetition import repeats_in
from sbnmt_jax.search import halves, strategies
from sbnmt_jax.search.beam import Search, Sources, Streams
from sbnmt_jax.search.constraints import (
    OPENINGS,
    Banned,
    Constraint,
    First,
    Length,
    Opening,
    Visible,
)
from sbnmt_jax.search.loops import REPEATS, LoopGuard
from sbnmt_jax.search.sampling import KEYS, Draw
from sbnmt_jax.search.strategies import ByLength, Pairing
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import PAD, R2L, shares

Ids = Sequence[int]

_COLDEST = 1e-6  # A temperature that float32 can still divide by.


class Affixes(NamedTuple):
    """How a translation must start and end, in reading order."""

    prefix: Ids = ()
    suffix: Ids = ()


class Query(NamedTuple):
    source: Ids
    affixes: Affixes = Affixes()
    sample: int = 0  # Which of the sentence's samples it is.


def search_of(blueprint: Blueprint, forced: bool = False) -> Search:
    """`forced` is for sentences with affixes."""
    config, target = blueprint.search, blueprint.vocabulary.target
    directions, meets = blueprint.search_directions, blueprint.system.halves
    pair, rank = strategies_of(blueprint.config, len(directions))
    starts = np.array(list(map(target.special.start, directions)), np.int32)
    backward = np.array([direction == R2L for direction in directions])
    allow: list[Constraint] = [
        Banned(target.banned),
        Length(np.array(shares(config.min_length)) if meets else config.min_length),
        (halves.VisibleInEither if meets else Visible)(target.blank),
    ]
    if target.first is not None:
        allow.append(First(target.first, backward))
    if config.loop_guard:
        allow.append(LoopGuard(target.runs))
    if forced:
        allow = [Opening(tuple(allow))]
    if config.temperature:
        top_k, top_p = config.top_k or None, config.top_p if config.top_p < 1 else None
        allow.append(Draw(max(config.temperature, _COLDEST), top_k, top_p))
    return Search(
        streams=Streams._make([starts, backward, np.int32(target.special.eos)]),
        beam_size=1 if config.temperature else config.beam_size,
        choose=halves.best_pairs if meets else strategies.most_likely,
        allow=tuple(allow),
        pair=strategies.pair_by_rank if meets else pair,
        rank=rank,
        wait_for_live=config.stop == "outscored",
        halves=halves.Halves(target.blank) if meets else None,
    )


def strategies_of(config: Config, directions: int) -> tuple[Pairing, ByLength]:
    """Those that a config may give. With one direction, its pairing is not needed."""
    search, built_in = config.search, vars(strategies)
    pairing = search.pairing if directions == 2 else SearchConfig.pairing
    penalty = function_of("search.length_norm", search.length_norm, built_in, config.extra)
    pair = function_of("search.pairing", pairing, built_in, config.extra)
    return pair, ByLength(search.alpha, penalty)


def limit_of(blueprint: Blueprint, source_length: int) -> int:
    """The most tokens of an output."""
    config = blueprint.config.search
    if config.max_length:
        return config.max_length
    if config.max_ratio >= 0:
        scaled = config.max_ratio * source_length
    else:  # No target that it learnt from was longer than data.max_length.
        scaled = min(
            blueprint.profile.max_ratio * source_length, 2 * blueprint.config.data.max_length
        )
    return max(int(scaled) + config.max_extra, config.min_length)


def sources_of(
    blueprint: Blueprint, queries: dict[int, Query], shape: tuple[int, int], forced_steps: int = 0
) -> Sources:
    """Sentences by row, each with what its strategies need. The other rows are padding."""
    config, source, rows = blueprint.search, blueprint.vocabulary.source, shape[0]
    directions = blueprint.search_directions
    tokens, (limits, repeats) = np.full(shape, PAD, np.int32), np.zeros((2, rows), np.int32)
    openings = np.full((rows, len(directions), forced_steps), PAD, np.int32)
    keys = np.zeros((rows, 2), np.uint32)
    for row, (sentence, (prefix, suffix), sample) in queries.items():
        tokens[row, : len(sentence) + 1] = [*sentence, source.special.eos]
        limits[row] = limit_of(blueprint, len(sentence))
        if config.loop_guard:
            repeats[row] = repeats_in(source.decode(sentence, as_source=True))
        if config.temperature:  # By its content, so that neither batch nor position matters.
            content = np.array([config.seed, sample, *sentence], "<i4").tobytes()
            keys[row] = np.frombuffer(hashlib.blake2b(content, digest_size=8).digest(), "<u4")
        for stream, direction in enumerate(directions if forced_steps else ()):
            first = (suffix[::-1] if direction == R2L else prefix)[:forced_steps]
            openings[row, stream, : len(first)] = first
    given: dict[str, Any] = {REPEATS: repeats, KEYS: keys, OPENINGS: openings}
    needed = {REPEATS: config.loop_guard, KEYS: config.temperature, OPENINGS: forced_steps}
    return Sources._make([tokens, limits, {name: x for name, x in given.items() if needed[name]}])
