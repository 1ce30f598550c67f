"""Runs the search over any number of tokenised sentences, in a few compiled shapes.

Sentences are sorted into at most four widths. A narrow width has a short cache, and a sentence
that outgrows it is searched again at the next.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from sbnmt_jax import devices
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.custom import function_of
from sbnmt_jax.config.schema import SearchConfig
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Model, Params
from sbnmt_jax.models.precision import on_cpu
from sbnmt_jax.search import strategies
from sbnmt_jax.search.beam import Decoder, Hypotheses, Rules, Search, Sources
from sbnmt_jax.search.refill import search_queue
from sbnmt_jax.symbols import EOS, PAD, Direction

Tokenised = Sequence[Sequence[int]]

_ACCELERATOR_CELLS = 65_536  # Hypotheses times source positions on one device.
_QUEUE = 64  # Sentences that wait for each row.


class Found(NamedTuple):
    tokens: list[int]
    score: float
    direction: Direction


def search_of(blueprint: Blueprint) -> Search:
    config = blueprint.config.search
    pairing = config.pairing if len(blueprint.search_directions) == 2 else SearchConfig.pairing
    return Search(
        beam_size=config.beam_size,
        length_penalty=function_of("search.length_norm", config.length_norm, strategies),
        pairing=function_of("search.pairing", pairing, strategies),
        alpha=config.alpha,
        wait_for_live=config.stop == "outscored",
        min_length=config.min_length,
    )


def rules_of(blueprint: Blueprint) -> Rules:
    target = blueprint.vocabulary.target
    return Rules._make(
        [np.array(blueprint.search_directions, np.int32), target.banned, target.blank]
    )


def limit_of(config: SearchConfig, source_length: int) -> int:
    """The most tokens of an output."""
    limit = max(int(config.max_ratio * source_length) + config.max_extra, config.min_length)
    return min(limit, config.max_length or limit)


def decoder_of(model: Model, params: Params) -> Decoder:
    apply = functools.partial(model.apply, {"params": params})
    return Decoder(*(functools.partial(apply, method=name) for name in Decoder._fields))


def search_share(
    model: Model, params: Params, sources: Sources, rules: Rules, search: Search, **sizes: int
) -> Hypotheses:
    """Each device searches its own sentences, and stops when they are done."""
    return search_queue(decoder_of(model, params), sources, rules, search, **sizes)


class Searcher:
    """Sentences of up to `data.max_length` tokens in; their hypotheses out, best first."""

    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        self._config = blueprint.config.search
        check_beam("The beam size", self._config.beam_size, len(blueprint.search_directions))
        self._model, self._params = blueprint.model(), devices.place(params, blueprint.config.model)
        self._how = rules_of(blueprint), search_of(blueprint)
        widest = blueprint.config.data.max_length + 1
        self._widths = [widest // n for n in (8, 4, 2) if widest // n >= 16] + [widest]

    def __call__(self, sentences: Tokenised, nbest: int = 1) -> list[list[Found]]:
        found: list[list[Found]] = [[] for _ in sentences]
        for width in self._widths:
            waiting = [i for i, ids in enumerate(sentences) if len(ids) < width and not found[i]]
            # The longest go first, so that the last few do not keep a whole batch waiting.
            waiting.sort(key=lambda i: -len(sentences[i]))
            for i, *columns in self._search(sentences, waiting, width):
                found[i] = [
                    Found(tokens[tokens != PAD].tolist(), float(score), Direction(direction))
                    for tokens, score, direction in zip(*(x[:nbest] for x in columns), strict=True)
                    if score > -np.inf
                ]
        return found

    def _search(
        self, sentences: Tokenised, chosen: list[int], width: int
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each sentence's number, followed by its row of `Hypotheses`."""
        config, count = self._config, jax.local_device_count()
        rows = devices.rows_for(len(chosen), self._most_rows(width))
        queue = rows if len(chosen) <= rows * count else rows * _QUEUE
        steps = limit_of(config, width - 1) + 1
        if width < self._widths[-1]:
            steps = min(steps, max(width * 5 // 4 + 4, config.min_length + 1))
        dealt = np.arange(queue * count).reshape(count, queue).T.ravel()  # In turn to each device.

        def run(job: list[int]) -> Hypotheses:
            tokens = np.full((queue * count, width), PAD, np.int32)
            limits = np.zeros(queue * count, np.int32)
            for row, i in zip(dealt, job, strict=False):
                tokens[row, : len(sentences[i]) + 1] = [*sentences[i], EOS]
                limits[row] = limit_of(config, len(sentences[i]))
            arguments = (self._model, self._params, Sources._make([tokens, limits]), *self._how)
            return devices.sharded(search_share, *arguments, steps=steps, rows=rows)

        jobs = (chosen[at : at + len(dealt)] for at in range(0, len(chosen), len(dealt)))
        for job, hypotheses in devices.results(jobs, run):
            yield from zip(job, *(x[dealt[: len(job)]] for x in hypotheses), strict=True)

    def _most_rows(self, width: int) -> int:
        config = self._config
        if config.batch_size:
            return -(-config.batch_size // jax.local_device_count())
        if not on_cpu():
            return _ACCELERATOR_CELLS // width // config.beam_size
        # A CPU pays for idle rows, but wide weights are worth reading for more rows at once.
        # Its kernels are fastest for multiples of 16.
        hypotheses = self._model.config.width // (2 * width) * 16
        return min(max(hypotheses, 16), 256) // config.beam_size
