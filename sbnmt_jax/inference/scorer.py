"""The log-probability of given pairs."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sbnmt_jax.data.batches import NO_ROW, assemble
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import Lengths, Rows, pack
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.devices import Member, Models
from sbnmt_jax.inference.searcher import Tokenised
from sbnmt_jax.models.interface import Batch, Model, teacher_force
from sbnmt_jax.ops.backend import on_cpu
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.search.ensemble import log_mean
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import BOTH_WAYS, R2L, Directions, shares

LogProbs = dict[str, list[float]]  # By direction: of each token in reading order, and then of EOS.

_NARROWEST, _MOST_IN_A_ROW = 64, 8
_CPU_POSITIONS, _ACCELERATOR_POSITIONS = 512, 8192  # Of a stream, on one device.


def log_probs(
    models: Models, params: Sequence[Params], batch: Batch
) -> Float[Array, "rows streams time"]:
    def of(model: Model, own: Params) -> Float[Array, "rows streams time"]:
        logits = teacher_force(model, own, batch).logits()
        chosen = jnp.take_along_axis(logits, batch.targets[..., None], axis=-1)[..., 0]
        return chosen - jax.nn.logsumexp(logits, axis=-1)

    return log_mean(list(map(of, models, params)))


class Scorer:
    def __init__(self, blueprint: Blueprint, params: Params, *others: Member) -> None:
        self._asked, self._lanes = devices.asked_rows(blueprint), devices.lanes(blueprint)
        self._members = blueprint.members(devices.place(blueprint, params))
        self._others = [(other, devices.place(other, own)) for other, own in others]

    def __call__(self, sources: Tokenised, targets: Tokenised) -> list[LogProbs]:
        """In each direction that the model has. No sentence may be empty."""
        source, target = Sentences.of(sources), Sentences.of(targets)
        scored: list[LogProbs] = [{} for _ in sources]
        for member, params in self._members:
            ways, special = member.directions, member.vocabulary.special
            halves = member.system.halves
            examples = Examples(source, [[target] * len(ways)], ways, special, halves=halves)
            lengths = examples.lengths()
            for packed in _packed(*lengths):
                for row, scores in self._rows([(member, params), *self._others], examples, packed):
                    column = 0
                    for i in packed.members[packed.starts[row] : packed.starts[row + 1]]:
                        own = scores[:, column : (column := column + lengths[1][i])].tolist()
                        scored[i] |= _met(own, len(targets[i])) if halves else _each(ways, own)
        return scored

    def compile(self, longest: int) -> None:
        """Every shape for pairs of up to so many subwords a side."""
        eos = self._members[0][0].vocabulary.target.special.eos
        for width in np.unique(_widths(np.arange(longest) + 2)).tolist():
            for rows in devices.all_rows(self._most_rows(width)):
                filling = [[eos] * (width - 1)] * rows * jax.local_device_count()
                self(filling, filling)

    def _most_rows(self, width: int) -> int:
        return self._asked or (_CPU_POSITIONS if on_cpu() else _ACCELERATOR_POSITIONS) // width

    def _rows(
        self, members: list[Member], examples: Examples, packed: Rows
    ) -> Iterator[tuple[int, Float[np.ndarray, "streams time"]]]:
        models = tuple(member.scoring_model() for member, _ in members)
        params, count = [own for _, own in members], jax.local_device_count()
        program, total = devices.sharded(log_probs, models), len(packed.starts) - 1
        at_once = devices.rows_for(total, self._most_rows(int(packed.size[1]))) * count

        def run(first: int) -> Array:
            rows = np.arange(first, first + at_once)
            batch = assemble(examples, packed, np.where(rows < total, rows, NO_ROW))
            return program(params, batch)

        for first, scores in devices.results(range(0, total, at_once), run, self._lanes):
            yield from zip(range(first, total), np.asarray(scores), strict=False)


def _each(directions: Directions, streams: list[list[float]]) -> LogProbs:
    return {
        way.value: [*(words[::-1] if way == R2L else words), end]
        for way, (*words, end) in zip(directions, streams, strict=True)
    }


def _met(streams: list[list[float]], words: int) -> LogProbs:
    """The end of the sentence is R2L's EOS, and L2R's too unless it wrote a middle word."""
    (left, right), (half, _) = streams, shares(words)
    return {BOTH_WAYS: [*left[:half], *right[:-1][::-1], right[-1] + sum(left[half:])]}


def _widths(lengths: Lengths) -> Lengths:
    return 2 ** np.ceil(np.log2(lengths.clip(_NARROWEST))).astype(int)


def _packed(source: Lengths, target: Lengths) -> Iterator[Rows]:
    """The pairs side by side in rows, whose widths are powers of two."""
    widths = _widths(np.maximum(source, target))
    for width in np.unique(widths).tolist():
        chosen, size = np.flatnonzero(widths == width), (width, width, _MOST_IN_A_ROW)
        rows = pack(source[chosen], target[chosen], np.random.default_rng(0), size)
        yield rows._replace(members=chosen[rows.members])
