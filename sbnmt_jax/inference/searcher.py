"""Runs the search over any number of tokenised sentences, in a few compiled shapes.

Sentences are sorted into a few widths. A narrow width has a short cache, and a sentence that
outgrows it is searched again at the next.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.devices import Member, Models
from sbnmt_jax.inference.search_inputs import Affixes, Query, limit_of, search_of, sources_of
from sbnmt_jax.models.interface import Model
from sbnmt_jax.ops.backend import on_cpu
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.search.beam import Decoder, Hypotheses, Search, Sources
from sbnmt_jax.search.ensemble import ensemble
from sbnmt_jax.search.refill import search_queue
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS, PAD, shares

Tokenised = Sequence[Sequence[int]]

_ACCELERATOR_WORK = 65_536  # Hypotheses times source positions on one device.
_QUEUE = 64  # Sentences that wait for each row.
_WORTH_COMPILING = 2**30  # Source positions times the square of the model's width.
_LONGEST_COMPILED = 4096  # Subwords of an output.


class _Shape(NamedTuple):
    rows: int  # On each device.
    queue: int  # The sentences that those rows work through.
    width: int
    steps: int
    forced: bool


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


def narrow_widths(lengths: Int[np.ndarray, " n"], widest: int, model_width: int) -> list[int]:
    """Three halvings of the widest and, where a CPU has much to do, some that fit more closely."""
    usual = [widest // n for n in (8, 4, 2) if widest // n >= 16]
    widths = [0]
    for width in sorted({widest * m // 2**n for m in (2, 3) for n in range(2, 12)}):
        work = np.sum((widths[-1] <= lengths) & (lengths < width)) * width * model_width**2
        if width in usual or (on_cpu() and width >= 16 and work >= _WORTH_COMPILING):
            widths.append(width)
    return widths[1:]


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
        self._strategies = devices.on_each(search_of(blueprint))
        self._lanes = devices.lanes(blueprint)
        self._compiled_for = 0  # After `compile`, the most sentences that it searches at once.

    def __call__(
        self, sentences: Tokenised, nbest: int = 1, affixes: Sequence[Affixes] = ()
    ) -> list[list[Found]]:
        """Each direction begins with its own affix, and knows nothing of the other's."""
        blueprint, samples = self._blueprint, nbest if self._config.temperature else 1
        pairs = zip(sentences, affixes or [Affixes()] * len(sentences), strict=True)
        queries = [Query(*pair, sample) for pair in pairs for sample in range(samples)]
        found: list[list[Found]] = [[] for _ in queries]
        writers = (BOTH_WAYS,) if blueprint.system.halves else blueprint.search_directions
        for width, steps in self._shapes(np.array([len(query.source) for query in queries])):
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
        """Compiles a few shapes, and keeps to them: no queue, and forced sentences one by one."""
        self._compiled_for, shapes = most, list(self._shapes(np.zeros(0, int)))
        if (longest := shapes[-1][1] - 1) > _LONGEST_COMPILED:
            raise UserError(
                f"Outputs may have {longest} subwords, which is too many to compile for in "
                f"advance. Give a --max_length of at most {_LONGEST_COMPILED}."
            )
        for width, steps in shapes:
            for rows in devices.all_rows(self._most_rows(width, steps, forced)):
                self._run([], _Shape(rows, rows, width, steps, forced))

    @functools.cached_property
    def _forcing(self) -> Search:
        return devices.on_each(search_of(self._blueprint, forced=True))

    def _shapes(self, lengths: Int[np.ndarray, " queries"]) -> Iterator[tuple[int, int]]:
        """The source width and the cache length of each search, smallest first."""
        blueprint, least = self._blueprint, self._config.min_length + 1
        widest = blueprint.config.data.max_length + 1
        lengths = lengths[:0] if self._compiled_for else lengths
        for width in narrow_widths(lengths, widest, self._models[0].architecture.width):
            yield width, min(limit_of(blueprint, width - 1) + 1, max(width * 5 // 4 + 4, least))
        # A generous max_length costs memory only once an output needs it.
        steps, most = max(2 * widest + 9, least), limit_of(blueprint, widest - 1) + 1
        while steps < most:
            yield widest, steps
            steps *= 4
        yield widest, most

    def _search(
        self, queries: list[Query], chosen: list[int], width: int, steps: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each sentence's number, followed by its row of `Hypotheses`."""
        count, lanes = jax.local_device_count(), self._lanes
        in_lane, forced = -(-len(chosen) // lanes), any(any(queries[i].affixes) for i in chosen)
        rows = devices.rows_for(in_lane, self._most_rows(width, steps, forced))
        queue = rows if in_lane <= rows * count or self._compiled_for else rows * _QUEUE
        shape = _Shape(rows, queue, width, steps, forced)

        def run(job: Sequence[int]) -> Hypotheses:
            # A smaller shape for the last few is not worth compiling, but is worth using.
            fewest = devices.rows_for(len(job), rows)
            own = shape._replace(rows=fewest, queue=fewest) if self._compiled_for else shape
            return self._run([queries[i] for i in job], own)

        rounds = itertools.batched(chosen, lanes * queue * count)
        jobs = (own[lane::lanes] for own in rounds for lane in range(min(lanes, len(own))))
        for job, hypotheses in devices.results(jobs, run, lanes):
            yield from zip(job, *hypotheses, strict=True)

    def _run(self, queries: list[Query], shape: _Shape) -> Hypotheses:
        (rows, queue, width, steps, forced), count = shape, jax.local_device_count()
        steps = max(shares(steps)) if self._blueprint.system.halves else steps
        dealt = np.arange(queue * count).reshape(count, queue).T.ravel()  # In turn to each device.
        by_row = dict(zip(dealt.tolist(), queries, strict=False))
        sources = sources_of(self._blueprint, by_row, (queue * count, width), steps * forced)
        program = devices.sharded(search_share, self._models, steps=steps, rows=rows)
        found = program(self._params, sources, self._forcing if forced else self._strategies)
        return Hypotheses(*(x[dealt[: len(queries)]] for x in jax.device_get(found)))

    def _most_rows(self, width: int, steps: int, forced: bool) -> int:
        best = self._best_rows(max(width, steps // 3))
        if not self._compiled_for:
            return best
        return 1 if forced else min(best, -(-self._compiled_for // jax.local_device_count()))

    def _best_rows(self, width: int) -> int:
        beam_size = self._strategies.beam_size
        if asked := devices.asked_rows(self._blueprint):
            return asked
        if not on_cpu():
            return _ACCELERATOR_WORK // width // beam_size
        # A CPU pays for idle rows, but wide weights are worth reading for more rows at once.
        # Its kernels are fastest for multiples of 16.
        hypotheses = self._models[0].architecture.width // (2 * width) * 16
        return min(max(hypotheses, 16), 256) // beam_size
