"""The contestants of `decode.py`. CTranslate2 is imported only in its own processes."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from benchmarks.race import CORES, UNPREPARED, Work
from benchmarks.synthetic import (
    FIRST_WORD,
    LENGTH,
    TOY_MODEL,
    VOCAB,
    fixed_blueprint,
    random_params,
)
from sbnmt_jax.config.schema import AS_SEARCHED
from sbnmt_jax.data import text
from sbnmt_jax.inference.searcher import Searcher
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import model_folder, opening
from sbnmt_jax.storage.blueprint import Blueprint

_LONGEST = 255  # Real lines up to this are searched whole, by both sides.


class Case(NamedTuple):
    name: str
    folder: Path  # For its weights.
    sentences: int
    run: str = ""  # Without one, the shapes are fixed.
    text: str = ""
    one_by_one: bool = False
    toy: bool = False


def opened(case: Case, stage: str) -> tuple[Blueprint, Params]:
    is_export = Path(case.run, model_folder.DESCRIPTION).exists()
    return opening.open_model(case.run, None if is_export else "l2r" if stage == "l2r" else "sb")


def blueprint_of(case: Case, stage: str) -> Blueprint:
    if not case.run:
        return fixed_blueprint(stage, case.sentences).changed(model=TOY_MODEL if case.toy else {})
    blueprint = opened(case, stage)[0]
    search = UNPREPARED | AS_SEARCHED | {"beam_size": 4, "rescore": stage == "rescored"}
    longest = max(_LONGEST, blueprint.config.data.max_length)
    return blueprint.changed(data={"max_length": longest}, search=search)


def weights_of(case: Case, stage: str) -> Params:
    if case.run:
        return opened(case, stage)[1]
    if stage == "meet":
        return random_params(blueprint_of(case, stage).model())
    return unflatten_dict(safetensors.numpy.load_file(case.folder / model_folder.WEIGHTS), sep=".")


def lines_of(case: Case) -> list[str]:
    lines = list(filter(None, text.read_lines(files.locate(case.text), "utf-8")))[: case.sentences]
    encoded = blueprint_of(case, "l2r").vocabulary.encode_sources(lines)
    return list(itertools.compress(lines, [len(ids) <= _LONGEST for ids in encoded]))


def sources_of(case: Case) -> list[list[int]]:
    if case.run:
        return blueprint_of(case, "l2r").vocabulary.encode_sources(lines_of(case))
    return (
        np.random.default_rng(0).integers(FIRST_WORD, VOCAB, (case.sentences, LENGTH - 1)).tolist()
    )


def prepare(case: Case) -> None:
    """Makes its folder and any random weights, unless they are there already."""
    if case.folder.exists():
        return
    (case.folder / "ct2").mkdir(parents=True)
    if not case.run:
        weights = model_folder.serialised(random_params(blueprint_of(case, "l2r").model()))
        files.write(files.locate(case.folder) / model_folder.WEIGHTS, weights)


def greedy_agreement(case: Case) -> float:
    """Converts the model. Returns the share of sentences for which both write the same."""
    from benchmarks import ctranslate
    from sbnmt_jax.storage.ctranslate import convert

    blueprint = blueprint_of(case, "l2r").changed(
        model={"dtype": "float32"}, search={"beam_size": 1}
    )
    convert(files.locate(case.folder / "ct2"), blueprint, weights_of(case, "l2r"))
    sources = sources_of(case)[: 200 if case.run else 8]
    found = Searcher(blueprint, weights_of(case, "l2r"))(sources)
    # One at a time, since CTranslate2 has one length limit for a whole batch.
    peer = ctranslate.searcher(case.folder / "ct2", blueprint, batch=1)
    return float(np.mean([a[0].tokens == b for a, b in zip(found, peer(sources), strict=True)]))


def on_text(case: Case, translate: Callable[[list[str]], object]) -> tuple[Work, int]:
    lines = lines_of(case)
    calls = [[line] for line in lines] if case.one_by_one else [lines]
    return lambda: list(map(translate, calls)), len(lines)


def ours(case: Case, stage: str, dtype: str, lanes: int) -> tuple[Work, int]:
    """With the dtype "default", the precision and the lanes are the model's own."""
    if jax.default_backend() != "cpu" and jax.local_device_count() > 1:
        raise SystemExit("CTranslate2 gets one GPU. Set CUDA_VISIBLE_DEVICES=0.")
    changes: dict[str, Any] = {"model": {"dtype": dtype}, "train": {"cpu_devices": lanes}}
    blueprint = blueprint_of(case, stage).changed(**({} if dtype == "default" else changes))
    model = blueprint, weights_of(case, stage)
    if case.run:
        return on_text(case, Translator(*model, quiet=True).translate)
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
        encode, decode = blueprint.vocabulary.encode_sources, blueprint.vocabulary.target.decode
        return on_text(case, lambda lines: list(map(decode, peer(encode(lines)))))
    sources = sources_of(case)
    return lambda: peer(sources), len(sources)
