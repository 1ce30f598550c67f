"""Searches any number of tokenised sentences, in a few shapes, on every local device."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from sbnmt_jax import files
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.errors import out_of_memory
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Model, Params
from sbnmt_jax.models.precision import compute_dtype, exact_products
from sbnmt_jax.search import strategies
from sbnmt_jax.search.beam import Decoder, Hypotheses, Rules, Search, beam_search
from sbnmt_jax.symbols import EOS, PAD, Direction

# Hypotheses times source length on one device. A CPU does best with what fits its caches.
_CPU_BUDGET, _ACCELERATOR_BUDGET = 4096, 65_536
_SENTENCES = "sentences"


class Found(NamedTuple):
    tokens: list[int]
    score: float
    direction: Direction


def cache_compilations() -> None:
    """Keeps compiled programs between processes, unless the user has set that up already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        except OSError:  # A read-only home costs time, but is no reason to fail.
            return
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def decoder_of(model: Model, params: Params) -> Decoder:
    methods = (
        functools.partial(model.apply, {"params": params}, method=m) for m in Decoder._fields
    )
    return Decoder(*methods)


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

    whole, split = PartitionSpec(), PartitionSpec(_SENTENCES)
    specs = (whole, split, Rules(whole, split, whole, whole))
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return sharded(params, source, rules)


class Searcher:
    """Sentences of up to `data.max_length` tokens in; their hypotheses out, best first."""

    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        config = self._config = blueprint.config.search
        check_beam("The beam size", config.beam_size, len(blueprint.directions))
        self._blueprint, self._model = blueprint, blueprint.model()
        self._search = Search(
            beam_size=config.beam_size,
            length_penalty=getattr(strategies, config.length_norm),
            alpha=config.alpha,
            wait_for_live=config.stop == "outscored",
        )
        self._mesh = Mesh(np.array(jax.local_devices()), _SENTENCES)
        dtype = compute_dtype(blueprint.config.model)
        params = jax.tree.map(lambda x: x.astype(dtype) if x.ndim > 1 else x, params)
        self._params = jax.device_put(params, NamedSharding(self._mesh, PartitionSpec()))

    def __call__(self, sentences: Sequence[Sequence[int]], nbest: int = 1) -> list[list[Found]]:
        found: list[list[Found]] = [[] for _ in sentences]

        def collect(chosen: list[int], batch: Hypotheses) -> None:
            tokens, scores, directions = (np.asarray(x)[:, :nbest].tolist() for x in batch)
            for row, i in enumerate(chosen):
                found[i] = [
                    Found([token for token in ids if token != PAD], score, Direction(direction))
                    for ids, score, direction in zip(
                        tokens[row], scores[row], directions[row], strict=True
                    )
                    if score > -np.inf
                ]

        with out_of_memory("Lower the batch size (--batch_size, search.batch_size) or the beam."):
            # One batch is unpacked while the next is on the device.
            waiting = None
            for chosen, shape in self._batches(sentences):
                running = chosen, self._run([sentences[i] for i in chosen], shape)
                if waiting:
                    collect(*waiting)
                waiting = running
            if waiting:
                collect(*waiting)
        return found

    def _batches(
        self, sentences: Sequence[Sequence[int]]
    ) -> Iterator[tuple[list[int], tuple[int, int]]]:
        """Sorted by length, with one shape for each of at most four widths."""
        widest = self._blueprint.config.data.max_length + 1
        widths = [widest // n for n in (8, 4, 2) if widest // n >= 16] + [widest]
        groups = defaultdict(list)
        for i in sorted(range(len(sentences)), key=lambda i: len(sentences[i])):
            groups[next(width for width in widths if len(sentences[i]) < width)].append(i)
        for width, group in groups.items():
            rows = self._mesh.size * self._rows(-(-len(group) // self._mesh.size), width)
            for start in range(0, len(group), rows):
                yield group[start : start + rows], (rows, width)

    def _rows(self, waiting: int, width: int) -> int:
        """Sentences a device: a full batch, or for fewer sentences the next power of 4."""
        budget = _CPU_BUDGET if jax.default_backend() == "cpu" else _ACCELERATOR_BUDGET
        full = max(1, budget // (width * self._config.beam_size))
        if self._config.batch_size:
            full = -(-self._config.batch_size // self._mesh.size)
        return min(full, 4 ** -(-(waiting - 1).bit_length() // 2))

    def _run(self, sentences: Sequence[Sequence[int]], shape: tuple[int, int]) -> Hypotheses:
        source, limits = np.full(shape, PAD, np.int32), np.zeros(shape[0], np.int32)
        for row, sentence in enumerate(sentences):
            source[row, : len(sentence) + 1] = [*sentence, EOS]
            limits[row] = self._limit(len(sentence))
        target = self._blueprint.vocabulary.target
        directions = np.array(self._blueprint.directions, np.int32)
        return sharded_search(
            self._params,
            source,
            Rules(directions, limits, target.banned, target.blank),
            model=self._model,
            search=self._search,
            steps=self._limit(shape[1] - 1) + 1,
            mesh=self._mesh,
        )

    def _limit(self, source_length: int) -> int:
        return int(self._config.max_ratio * source_length) + self._config.max_extra
