"""Runs the search over any number of tokenised sentences."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from sbnmt_jax import devices
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.schema import SearchConfig
from sbnmt_jax.devices import SPLIT, WHOLE, Shape
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Model, Params
from sbnmt_jax.models.precision import exact_products
from sbnmt_jax.search import strategies
from sbnmt_jax.search.beam import Decoder, Hypotheses, Rules, Search, beam_search
from sbnmt_jax.symbols import EOS, PAD, Direction

Tokenised = Sequence[Sequence[int]]

_ROWS_PER_STRAGGLER = 10


class Found(NamedTuple):
    tokens: list[int]
    score: float
    direction: Direction


def search_of(config: SearchConfig) -> Search:
    return Search(
        beam_size=config.beam_size,
        length_penalty=getattr(strategies, config.length_norm),
        alpha=config.alpha,
        wait_for_live=config.stop == "outscored",
        min_length=config.min_length,
    )


def decoder_of(model: Model, params: Params) -> Decoder:
    apply = functools.partial(model.apply, {"params": params})
    return Decoder(*(functools.partial(apply, method=name) for name in Decoder._fields))


@functools.partial(jax.jit, static_argnames=("model", "search", "steps", "mesh"))
def sharded_search(
    params: Params,
    source: Int[Array, "batch source_time"],
    rules: Rules,
    *,
    model: Model,
    search: Search,
    steps: int,
    mesh: Mesh,
) -> Hypotheses:
    """Each device searches its own sentences, and stops when they are done."""

    def on_device(params: Params, source: Array, rules: Rules) -> Hypotheses:
        with exact_products(model.config):
            return beam_search(decoder_of(model, params), source, rules, search, steps)

    specs = (WHOLE, SPLIT, Rules._make([WHOLE, SPLIT, WHOLE, WHOLE, WHOLE]))
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False)
    return sharded(params, source, rules)


class Searcher:
    """Sentences of up to `data.max_length` tokens in; their hypotheses out, best first."""

    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        self._blueprint, self._config = blueprint, blueprint.config.search
        check_beam("The beam size", self._config.beam_size, len(blueprint.search_directions))
        self._params = devices.place(params, blueprint.config.model)

    def __call__(self, sentences: Tokenised, nbest: int = 1) -> list[list[Found]]:
        work = devices.batches(
            [len(sentence) for sentence in sentences],
            self._blueprint.config.data.max_length,
            self._config.beam_size,
            self._config.batch_size,
        )
        found: list[list[Found]] = [[] for _ in sentences]
        batches = list(work)
        # No batch waits for its slowest few, where there are enough to fill a batch of their own.
        counts = Counter(shape for _, shape in batches)
        shared = {shape for shape, count in counts.items() if count >= _ROWS_PER_STRAGGLER}
        self._fill(found, batches, functools.partial(self._run, sentences, shared), nbest)
        again = []
        for shape in shared:
            left = [i for chosen, s in batches if s == shape for i in chosen if not found[i]]
            again += [(left[at : at + shape[0]], shape) for at in range(0, len(left), shape[0])]
        self._fill(found, again, functools.partial(self._run, sentences, set()), nbest)
        return found

    def _fill(
        self,
        found: list[list[Found]],
        batches: list[tuple[list[int], Shape]],
        run: Callable[[list[int], Shape], Hypotheses],
        nbest: int,
    ) -> None:
        for chosen, batch in devices.results(batches, run):
            for i, *columns in zip(chosen, *(x[:, :nbest] for x in batch), strict=False):
                found[i] = [
                    Found(tokens[tokens != PAD].tolist(), float(score), Direction(direction))
                    for tokens, score, direction in zip(*columns, strict=True)
                    if score > -np.inf
                ]

    def _run(
        self, sentences: Tokenised, impatient: set[Shape], chosen: list[int], shape: Shape
    ) -> Hypotheses:
        source, limits = np.full(shape, PAD, np.int32), np.zeros(shape[0], np.int32)
        for row, i in enumerate(chosen):
            source[row, : len(sentences[i]) + 1] = [*sentences[i], EOS]
            limits[row] = self._limit(len(sentences[i]))
        target = self._blueprint.vocabulary.target
        directions = np.array(self._blueprint.search_directions, np.int32)
        most = shape[0] // jax.local_device_count() // _ROWS_PER_STRAGGLER
        stragglers = np.int32(most if shape in impatient else 0)
        return sharded_search(
            self._params,
            source,
            Rules._make([directions, limits, target.banned, target.blank, stragglers]),
            model=self._blueprint.model(),
            search=search_of(self._config),
            steps=self._limit(shape[1] - 1) + 1,
            mesh=devices.local_mesh(),
        )

    def _limit(self, source_length: int) -> int:
        config = self._config
        limit = max(int(config.max_ratio * source_length) + config.max_extra, config.min_length)
        return min(limit, config.max_length or limit)
