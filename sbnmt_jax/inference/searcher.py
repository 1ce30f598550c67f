"""Runs the search over any number of tokenised sentences, in a few compiled shapes."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.devices import Member, Models
from sbnmt_jax.inference.search_inputs import Affixes, Query, search_of, sources_of
from sbnmt_jax.inference.shapes import FixedShapes, Shape, Shapes
from sbnmt_jax.models.interface import Model
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.search.beam import Decoder, Hypotheses, Search, Sources
from sbnmt_jax.search.ensemble import ensemble
from sbnmt_jax.search.refill import search_queue
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS, PAD, shares

Tokenised = Sequence[Sequence[int]]


class Found(NamedTuple):
    tokens: list[int]
    score: float
    direction: str  # A `Direction`, or `BOTH_WAYS`.


def decoder_of(model: Model, params: Params) -> Decoder:
    apply = functools.partial(model.apply, {"params": params})
    return Decoder(*(functools.partial(apply, method=name) for name in Decoder._fields))


def search_share(
    models: Models, params: Sequence[Params], sources: Sources, search: Search, **sizes: int
) -> Hypotheses:
    """Each device searches its own sentences, and stops when they are done."""
    return search_queue(ensemble(list(map(decoder_of, models, params))), sources, search, **sizes)


class Searcher:
    """Sentences of up to `data.max_length` tokens in; their hypotheses out, best first.

    Samples come as they were drawn. `others` make it an ensemble.
    """

    def __init__(self, blueprint: Blueprint, params: Params, *others: Member) -> None:
        self._blueprint, self._config = blueprint, blueprint.config.search
        check_beam("The beam size", self._config.beam_size, len(blueprint.search_directions))
        members = [(blueprint, params), *others]
        self._models = tuple(member.model() for member, _ in members)
        self._params = [devices.place(*member) for member in members]
        search = search_of(blueprint)
        self._strategies, self._lanes = devices.on_each(search), devices.lanes(blueprint)
        self._shapes = Shapes(blueprint, self._models[0].architecture.width, search.beam_size)

    def __call__(
        self, sentences: Tokenised, nbest: int = 1, affixes: Sequence[Affixes] = ()
    ) -> list[list[Found]]:
        """Each direction begins with its own affix, and knows nothing of the other's."""
        blueprint, samples = self._blueprint, nbest if self._config.temperature else 1
        pairs = zip(sentences, affixes or [Affixes()] * len(sentences), strict=True)
        queries = [Query(*pair, sample) for pair in pairs for sample in range(samples)]
        found: list[list[Found]] = [[] for _ in queries]
        writers = (BOTH_WAYS,) if blueprint.system.halves else blueprint.search_directions
        for width, steps in self._shapes.sizes(np.array([len(q.source) for q in queries])):
            waiting = [i for i, q in enumerate(queries) if len(q.source) < width and not found[i]]
            # The longest go first, so that the last few do not keep a whole batch waiting.
            waiting.sort(key=lambda i: -len(queries[i].source))
            for i, *columns in self._search(queries, waiting, width, steps):
                found[i] = [
                    Found(tokens[tokens != PAD].tolist(), float(score), writers[stream])
                    for tokens, score, stream in zip(*(x[:nbest] for x in columns), strict=True)
                    if score > -np.inf
                ]
        return [list(itertools.chain(*own)) for own in itertools.batched(found, samples)]

    def compile(self, most: int, forced: bool) -> None:
        """Compiles every shape for `most` sentences at a time, and keeps to those."""
        usual = self._shapes
        self._shapes = FixedShapes(usual.blueprint, usual.model_width, usual.beam_size, most)
        for shape in self._shapes.every(forced):
            self._run([], shape)

    @functools.cached_property
    def _forcing(self) -> Search:
        return devices.on_each(search_of(self._blueprint, forced=True))

    def _search(
        self, queries: list[Query], chosen: list[int], width: int, steps: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each sentence's number, followed by its row of `Hypotheses`."""
        count, lanes = jax.local_device_count(), self._lanes
        in_lane, forced = -(-len(chosen) // lanes), any(any(queries[i].affixes) for i in chosen)
        shape = self._shapes.of_lane(in_lane, width, steps, forced)

        def run(job: Sequence[int]) -> Hypotheses:
            return self._run([queries[i] for i in job], self._shapes.of_job(len(job), shape))

        rounds = itertools.batched(chosen, lanes * shape.queue * count)
        jobs = (own[lane::lanes] for own in rounds for lane in range(min(lanes, len(own))))
        for job, hypotheses in devices.results(jobs, run, lanes):
            yield from zip(job, *hypotheses, strict=True)

    def _run(self, queries: list[Query], shape: Shape) -> Hypotheses:
        (rows, queue, width, steps, forced), count = shape, jax.local_device_count()
        steps = max(shares(steps)) if self._blueprint.system.halves else steps
        dealt = np.arange(queue * count).reshape(count, queue).T.ravel()  # In turn to each device.
        by_row = dict(zip(dealt.tolist(), queries, strict=False))
        sources = sources_of(self._blueprint, by_row, (queue * count, width), steps * forced)
        program = devices.sharded(search_share, self._models, steps=steps, rows=rows)
        found = program(self._params, sources, self._forcing if forced else self._strategies)
        return Hypotheses(*(x[dealt[: len(queries)]] for x in jax.device_get(found)))
