"""What a model writes for a test set: as it is stored, with parts switched off, and by beam."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from sbnmt_jax.config.schema import AS_SEARCHED
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.documents import COPY
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.ops.precision import is_int8
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.reports.systems import Member
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import cost, model_folder, workdir
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.storage.workdir import SPEED

PLAIN, FUTURE_OFF = ", plain search", ", future off"


class Trial(NamedTuple):
    outputs: list[str]
    figures: dict[str, float] = {}
    search: dict[str, Any] = {}
    by_beam: dict[int, list[str]] = {}


def trials_of(
    member: Member, blueprint: Blueprint, params: Params, sources: list[str], beams: Sequence[int]
) -> dict[str, Trial]:
    """By what is added to the system's name."""
    figures: dict[str, float] = {"parameters": sum(x.size for x in jax.tree.leaves(params))}
    figures |= cost.of(member.model) or {}
    if (speed := member.location / SPEED).exists():
        figures["training_tokens_per_second"] = files.read_json(speed)["source_tokens_per_second"]
    trials = {
        suffix: _trial(variant, params, sources, figures)
        for suffix, variant in _variants(member, blueprint).items()
    }

    def at(beam: int) -> list[str]:
        if beam == blueprint.config.search.beam_size:
            return trials[""].outputs
        changed = blueprint.changed(search={"beam_size": beam})
        return Translator(changed, params, quiet=True).translate(sources)

    by_beam = {beam: at(beam) for beam in beams}
    return trials | {"": trials[""]._replace(by_beam=by_beam)}


def by_variant(seeds: list[dict[str, Trial]]) -> dict[str, list[Trial]]:
    """The rows of one system. A seed that tuning left alone is its own plain search."""
    rows = {"": [seed[""] for seed in seeds]}
    if any(PLAIN in seed for seed in seeds):
        rows[PLAIN] = [seed.get(PLAIN, seed[""]._replace(by_beam={})) for seed in seeds]
    if all(FUTURE_OFF in seed for seed in seeds):
        rows[FUTURE_OFF] = [seed[FUTURE_OFF] for seed in seeds]
    return rows


def _variants(member: Member, blueprint: Blueprint) -> dict[str, Blueprint]:
    variants, model = {"": blueprint}, blueprint.config.model
    untuned = model_folder.load_blueprint(member.model)
    final = workdir.final_search(member.path, member.stage) if member.stage else {}
    before = {k: final.get(k, vars(untuned.config.search)[k]) for k in ("alpha", "beam_size")}
    plain = blueprint.unquantised().changed(search=before | AS_SEARCHED)
    if plain.config != blueprint.config:
        variants[PLAIN] = plain
    weighted = model.fusion in ("tanh", "linear", "relu", "matrix")
    if blueprint.system.interacts and (model.fusion_weight or not weighted):
        # From the plain search, since rescoring would hide some of what the future changes.
        alone = dataclasses.replace(blueprint.system, interacts=False)
        variants[FUTURE_OFF] = dataclasses.replace(plain, system=alone)
    return variants


def _trial(
    blueprint: Blueprint, params: Params, sources: list[str], figures: dict[str, float]
) -> Trial:
    params = devices.place(blueprint, params)  # In this variant's precision.
    translator, search = Translator(blueprint, params), blueprint.config.search
    Translator(blueprint, params, quiet=True).search(sources)  # Compiles.
    started = time.perf_counter()
    found = translator.search(sources)
    seconds = time.perf_counter() - started
    searched = [piece for line in found for piece in line.pieces or [line] if piece.hypotheses]
    winners = [way for piece in searched if (way := piece.hypotheses[0].direction) != COPY]
    figures = figures | {"decoded_sentences_per_second": len(sources) / seconds}
    for label in ("l2r", "r2l"):
        figures[f"won_by_{label}"] = 100 * winners.count(label) / max(1, len(winners))
    settings = {"beam_size": search.beam_size, "alpha": search.alpha, "rescore": blueprint.rescores}
    settings |= {"join": search.join and blueprint.rescores, "mbr": search.mbr}
    settings["int8"] = is_int8(blueprint.config.model.dtype)
    return Trial([translation.text for translation in found], figures, settings)
