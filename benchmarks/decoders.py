"""The contestants of `decode.py`. CTranslate2 is imported only in its own processes."""

import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from benchmarks.race import CORES, UNPREPARED, Work
from benchmarks.synthetic import FIRST_WORD, LENGTH, VOCAB, Numbers, random_params
from sbnmt_jax.config import Config
from sbnmt_jax.data import text
from sbnmt_jax.data.tokenizer import Vocabulary
from sbnmt_jax.inference.searcher import Searcher
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.models.names import PLAIN, SYSTEMS
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime import cpu, files
from sbnmt_jax.storage import model_folder, opening
from sbnmt_jax.storage.blueprint import Blueprint
from sbnmt_jax.symbols import L2R, R2L

_LONGEST = 255  # Real lines up to this are searched whole, by both sides.


class Case(NamedTuple):
    name: str
    folder: Path  # For its weights.
    sentences: int
    run: str = ""  # Without one, the shapes are fixed.
    text: str = ""


def blueprint_of(case: Case, stage: str) -> Blueprint:
    if case.run:
        blueprint = opening.open_model(case.run, "l2r" if stage == "l2r" else "sb")[0]
        search = UNPREPARED | {"beam_size": 4, "join": False, "mbr": False}
        search["rescore"] = stage == "rescored"
        return blueprint.changed(data={"max_length": _LONGEST}, search=search)
    numbers, words = Numbers(), LENGTH - 1
    blueprint = Blueprint(
        Config(), Vocabulary(numbers, numbers), (L2R, R2L), SYSTEMS["sb"]
    ).changed(
        data={"max_length": words},
        search=UNPREPARED
        | {"min_length": words, "max_length": words, "batch_size": case.sentences},
    )
    if stage == "l2r":
        return dataclasses.replace(blueprint, directions=(L2R,), system=PLAIN)
    fusion = {"fusion": "matrix"} if stage == "meet" else {}
    return dataclasses.replace(blueprint, system=SYSTEMS[stage]).changed(model=fusion)


def weights_of(case: Case, stage: str) -> Params:
    if case.run:
        return opening.open_model(case.run, "l2r" if stage == "l2r" else "sb")[1]
    if stage == "meet":
        return random_params(blueprint_of(case, stage).model())
    return unflatten_dict(safetensors.numpy.load_file(case.folder / model_folder.WEIGHTS), sep=".")


def lines_of(case: Case) -> list[str]:
    lines = list(filter(None, text.read_lines(files.locate(case.text), "utf-8")))[: case.sentences]
    encoded = blueprint_of(case, "l2r").vocabulary.source.encode(lines)
    return list(itertools.compress(lines, [len(ids) <= _LONGEST for ids in encoded]))


def sources_of(case: Case) -> list[list[int]]:
    if case.run:
        return blueprint_of(case, "l2r").vocabulary.source.encode(lines_of(case))
    return (
        np.random.default_rng(0).integers(FIRST_WORD, VOCAB, (case.sentences, LENGTH - 1)).tolist()
    )


def prepare(case: Case) -> None:
    """Writes the weights for both sides, unless they are there already."""
    from sbnmt_jax.storage import ctranslate

    if case.folder.exists():
        return
    blueprint, folder = blueprint_of(case, "l2r"), files.locate(case.folder / "ct2")
    folder.mkdir(parents=True)
    if not case.run:
        weights = model_folder.serialised(random_params(blueprint.model()))
        files.write(files.locate(case.folder) / model_folder.WEIGHTS, weights)
    ctranslate.convert(folder, blueprint, weights_of(case, "l2r"))


def greedy_agreement(case: Case) -> float:
    """The share of sentences for which both write the same in float32."""
    from benchmarks import ctranslate

    prepare(case)
    blueprint = blueprint_of(case, "l2r").changed(
        model={"dtype": "float32"}, search={"beam_size": 1}
    )
    sources = sources_of(case)[: 200 if case.run else 8]
    found = Searcher(blueprint, weights_of(case, "l2r"))(sources)
    # One at a time, since CTranslate2 has one length limit for a whole batch.
    peer = ctranslate.searcher(case.folder / "ct2", blueprint, batch=1)
    return float(np.mean([a[0].tokens == b for a, b in zip(found, peer(sources), strict=True)]))


def ours(case: Case, stage: str, dtype: str, devices: int) -> tuple[Work, int]:
    cpu.split(devices)
    if jax.default_backend() != "cpu" and jax.local_device_count() > 1:
        raise SystemExit("CTranslate2 gets one GPU. Set CUDA_VISIBLE_DEVICES=0.")
    model = blueprint_of(case, stage).changed(model={"dtype": dtype}), weights_of(case, stage)
    if case.run:
        translator, lines = Translator(*model, quiet=True), lines_of(case)
        return lambda: translator.translate(lines), len(lines)
    searcher, sources = Searcher(*model), sources_of(case)
    return lambda: searcher(sources), len(sources)


def theirs(case: Case, device: str, dtype: str, workers: int, batch: int) -> tuple[Work, int]:
    from benchmarks import ctranslate

    blueprint = blueprint_of(case, "l2r")
    if not case.run:  # It takes no step for EOS at the limit, so a word makes up the 32 steps.
        blueprint = blueprint.changed(search={"min_length": LENGTH, "max_length": LENGTH})
    peer = ctranslate.searcher(
        case.folder / "ct2",
        blueprint,
        batch if case.run else -(-batch // workers),
        device="cpu" if device == "cpu" else "cuda",
        compute_type="int8_float16" if dtype == "int8" and device != "cpu" else dtype,
        inter_threads=workers,
        intra_threads=CORES // workers,
    )
    if case.run:
        (source, target), lines = blueprint.vocabulary, lines_of(case)
        return lambda: list(map(target.decode, peer(source.encode(lines)))), len(lines)
    sources = sources_of(case)
    return lambda: peer(sources), len(sources)
