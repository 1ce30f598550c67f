"""A trained model for a notebook: it translates, and its module and weights are there to study."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from sbnmt_jax.data.batches import assemble
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import Rows
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.inference.lines import checked_lines
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.models.interface import Batch, Model, Readout
from sbnmt_jax.models.probes import ATTENTION, HIDDEN, OFFSETS, States
from sbnmt_jax.ops.precision import exact_products
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint, mismatches, shapes_of


class Output(NamedTuple):
    """What a loss takes, and what was asked for, by names such as "decoder/states_0"."""

    readout: Readout
    hidden: dict[str, States]
    attention: dict[str, Float[Array, "rows groups heads queries keys"]]

    def logits(self) -> Float[Array, "rows streams time vocab"]:
        with exact_products(self.readout.states.dtype.name):
            return self.readout.logits()


class LoadedModel(Translator):
    """What `load` returns.

    >>> model.apply(model.params, model.batch(["A dog."], ["Ein Hund."])).logits()
    """

    def __init__(self, blueprint: Blueprint, params: Params) -> None:
        super().__init__(blueprint, params)
        self._stored, self.directions = params, blueprint.directions
        self.source_tokenizer, self.tokenizer = blueprint.vocabulary

    @property
    def module(self) -> Model:
        """The Linen module, with the interaction on if it was trained so."""
        return self._blueprint.model()

    @property
    def params(self) -> Params:
        """In float32, as stored. To translate with others, call `with_params`."""
        self._stored = jax.tree.map(jnp.asarray, self._stored)
        return jax.tree.map(lambda x: x, self._stored)

    def with_params(self, params: Params) -> Self:
        if faults := mismatches(self._blueprint.shapes(), shapes_of(params)):
            raise UserError(f"These weights do not fit the model: {faults}")
        return type(self)(self._blueprint.unquantised(), jax.device_get(params))

    def batch(
        self, sources: Iterable[str], targets: Iterable[str], backward: Iterable[str] | None = None
    ) -> Batch:
        """A row for each pair. `backward` gives the R2L stream other targets, in reading order."""
        if backward is not None and len(self.directions) == 1:
            raise UserError("backward is for a model with both directions, and this has one.")
        lines, texts = (
            checked_lines(sources),
            [targets] if backward is None else [targets, backward],
        )
        sides = [self._encoded_pairs(lines, text) for text in texts]
        if not (lines and all(all(pair) for side in sides for pair in side)):
            raise UserError("A batch needs at least one pair, and no side of a pair may be blank.")
        source = Sentences.of([ids for ids, _ in sides[0]])
        given = [Sentences.of([ids for _, ids in side]) for side in sides]
        streams = [given[0], given[-1]][: len(self.directions)]
        special, halves = self._vocabulary.special, self._blueprint.system.halves
        examples = Examples(source, [streams], self.directions, special, halves=halves)
        each, size = np.arange(len(source)), [*(side.max() for side in examples.lengths()), 1]
        rows = Rows(each, np.arange(len(source) + 1), np.array(size))
        return jax.tree.map(jnp.asarray, assemble(examples, rows, each))

    def apply(
        self,
        params: Params,
        batch: Batch,
        *,
        interaction: bool | None = None,
        hidden: bool = False,
        attention: bool = False,
        offsets: Mapping[str, States] = {},
    ) -> Output:
        """Teacher forcing without dropout, as a pure function of `params`, `batch` and `offsets`.

        Unless it is asked for, the interaction is off where a target would be its own partner and
        leak the answer. Each offset is added to the hidden states of its name.
        """
        if self._blueprint.system.separate:
            raise UserError("A reranker is two models. Load its l2r or its r2l stage.")
        if interaction is None:
            module = self._blueprint.scoring_model()
        else:
            module = self.module if interaction else self.module.clone(fusion=None)
        output = _apply(module, params, batch, dict(offsets), hidden or bool(offsets), attention)
        if unknown := offsets.keys() - output.hidden.keys():
            raise UserError(f"{min(unknown)} is not one of {', '.join(output.hidden)}.")
        return output


@functools.partial(jax.jit, static_argnums=(0, 4, 5))
def _apply(
    module: Model,
    params: Params,
    batch: Batch,
    offsets: dict[str, States],
    hidden: bool,
    attention: bool,
) -> Output:
    variables = {"params": params, OFFSETS: unflatten_dict(offsets, sep="/")}
    with exact_products(module.precision):
        applied: Any = module.apply(
            variables, batch, mutable=[HIDDEN] * hidden + [ATTENTION] * attention
        )
    readout, seen = applied
    return Output(
        readout, *(flatten_dict(seen.get(kind, {}), sep="/") for kind in (HIDDEN, ATTENTION))
    )
