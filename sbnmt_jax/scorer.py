"""The log-probability of given pairs, with the interaction off.

With it on, each stream would read the rest of its own answer from its partner.
"""

import functools

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from sbnmt_jax import devices
from sbnmt_jax.data.batches import NO_ROW, assemble
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import Rows
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.devices import SPLIT, WHOLE
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Batch, Model, Params, teacher_force
from sbnmt_jax.models.precision import exact_products
from sbnmt_jax.searcher import Tokenised
from sbnmt_jax.symbols import R2L, Direction
from sbnmt_jax.training.loss import token_losses

LogProbs = dict[Direction, list[float]]  # Of each token in reading order, and then of EOS.

_COST = 4  # All the logits of a row are held at once, so a row counts as this many hypotheses.


@functools.partial(jax.jit, static_argnames=("model", "mesh"))
def _log_probs(
    params: Params, batch: Batch, *, model: Model, mesh: Mesh
) -> Float[Array, "rows streams time"]:
    def on_device(params: Params, batch: Batch) -> Array:
        with exact_products(model.config):
            return -token_losses(teacher_force(model, params, batch), batch.targets)

    specs = (WHOLE, SPLIT)
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False)
    return sharded(params, batch)


class Scorer:
    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        self._config = blueprint.config
        self._members = [
            (member, devices.place(weights, member.config.model))
            for member, weights in blueprint.members(params)
        ]

    def __call__(self, sources: Tokenised, targets: Tokenised) -> list[LogProbs]:
        """In each direction that the model has. No sentence may be empty."""
        lengths = [max(len(s), len(t)) for s, t in zip(sources, targets, strict=True)]
        source, target = Sentences.of(sources), Sentences.of(targets)
        scored: list[LogProbs] = [{} for _ in sources]
        for member, params in self._members:
            examples = Examples(source, [[target] * len(member.directions)], member.directions)
            run = functools.partial(_run, member.model().clone(fusion=None), params, examples)
            config = self._config
            work = devices.batches(lengths, config.data.max_length, _COST, config.search.batch_size)
            for chosen, batch in devices.results(work, run):
                for i, streams in zip(chosen, batch, strict=False):
                    for direction, stream in zip(member.directions, streams, strict=True):
                        *words, end = stream[: len(targets[i]) + 1].tolist()
                        scored[i][direction] = [*(words[::-1] if direction == R2L else words), end]
        return scored


def _run(
    model: Model, params: Params, examples: Examples, chosen: list[int], shape: devices.Shape
) -> Array:
    one_to_a_row = Rows(
        np.array(chosen), np.arange(len(chosen) + 1), np.array([shape[1]] * 2 + [1])
    )
    rows = np.arange(shape[0])
    batch = assemble(examples, one_to_a_row, np.where(rows < len(chosen), rows, NO_ROW))
    return _log_probs(params, batch, model=model, mesh=devices.local_mesh())
