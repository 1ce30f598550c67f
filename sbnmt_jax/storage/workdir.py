"""The layout of a run's folder."""

import json
import logging
from typing import Any

from etils import epath

from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage import migration, model_folder

log = logging.getLogger(__name__)

RUN, RESULTS = "run.json", "results.json"
FINGERPRINT, DONE = "fingerprint.json", "done.json"
INPUTS = "inputs.json"  # The digests of the vocabulary and the weights that a stage was made from.
VOCABULARY, CORPUS, MODEL = "vocabulary", "corpus", "model"
CHECKPOINTS, SNAPSHOTS, SPEED = "checkpoints", "snapshots", "speed.json"  # Of a training stage.
TUNED = "_tuned"  # Ends the name of the stage that holds a model's search settings.

Fingerprint = dict[str, dict[str, Any]]
Inputs = dict[str, str | None]  # By upstream stage.


def read_run(workdir: epath.Path) -> dict[str, Any]:
    if not (workdir / RUN).exists():
        raise UserError(f"{workdir} is not a run: it has no {RUN}.")
    stored = files.read_json(workdir / RUN)
    files.check_format(workdir / RUN, stored.get("format"), migration.FORMAT)
    return migration.run(stored)


def read_or_begin(workdir: epath.Path) -> dict[str, Any]:
    """`read_run`, or what it would say of a run that has yet to start."""
    new = {"format": migration.FORMAT, "config": {}, "models": []}
    return read_run(workdir) if (workdir / RUN).exists() else migration.run(new)


def final_search(workdir: epath.Path, model: str) -> dict[str, Any]:
    return read_run(workdir)["final"].get(model, {}).get("search", {})


def final_settings(workdir: epath.Path, model: str) -> dict[str, Any]:
    """What a model's scores change in its settings: `final_search`, and then tuning."""
    chosen = tuned(workdir, model)
    search = final_search(workdir, model) | chosen.get("search", {})
    return read_run(workdir)["final"].get(model, {}) | chosen | {"search": search}


def tuned(workdir: epath.Path, model: str) -> dict[str, Any]:
    """The settings that the run chose for a model's present weights, if any, by section."""
    folder = workdir / (model + TUNED)
    if not (read_run(workdir)["config"].get("tune") and (folder / DONE).exists()):
        return {}
    if (folder / INPUTS).exists():
        weights = model_folder.weights_digest(workdir / model / MODEL)
        if files.read_json(folder / INPUTS)[model] != weights:
            return {}
    done = files.read_json(folder / DONE)
    return {section: done[section] for section in ("search", "model") if section in done}


def data_digest(workdir: epath.Path, split: str) -> str | None:
    """Of a split, as the run's stages have it."""
    for folder in files.children(workdir):
        if (folder / FINGERPRINT).exists():
            made_with = files.read_json(folder / FINGERPRINT).get(folder.name, {})
            if digest := made_with.get(f"the {split} data"):
                return digest
    return None


def check_usable(workdir: epath.Path, stages: list[str]) -> None:
    """Refuses a folder in which a run would write over something that no run made."""
    if (workdir / RUN).exists():
        read_run(workdir)
        foreign = [name for name in stages if _is_foreign(workdir / name)]
    else:
        foreign = [name for name in [*stages, RESULTS] if (workdir / name).exists()]
    if foreign:
        raise UserError(
            f"{workdir / foreign[0]} is not a run's, and this run would write over it. "
            "Move it, or choose another --workdir."
        )


def _is_foreign(folder: epath.Path) -> bool:
    names = [path.name for path in files.children(folder) if not path.name.startswith(".")]
    return bool(names) and FINGERPRINT not in names


def begin(folder: epath.Path, wanted: Fingerprint, inputs: Inputs) -> None:
    """Clears what an earlier attempt left. The fingerprint stays, to mark it as a stage's."""
    files.remove(folder / DONE)
    for child in files.children(folder):
        if child.name != FINGERPRINT:
            files.remove(child)
    files.write_json(folder / FINGERPRINT, wanted)
    files.write_json(folder / INPUTS, inputs)


def differences(folder: epath.Path, wanted: Fingerprint) -> dict[str, str]:
    """How a stored stage, or anything upstream of it, differs from what is wanted now, by key."""
    stored, version = files.read_json(folder / FINGERPRINT), read_run(folder.parent)["format"]
    found = {}
    for stage, settings in wanted.items():
        if stage not in stored:
            found[f"the stage {stage}"] = f"it was made without the stage {stage}"
            continue
        for key, was in migration.fingerprint(stored[stage], settings, version).items():
            if was != (now := settings[key]):
                found[key] = f"{key} was {json.dumps(was)} and is now {json.dumps(now)}"
    return found


def copy_stage(old: epath.Path, folder: epath.Path) -> None:
    """From another run, into a folder that is begun."""
    log.info("%s: copied from %s.", folder.name, old.parent)
    for child in files.children(old):
        if child.name not in (CHECKPOINTS, SNAPSHOTS, FINGERPRINT, INPUTS, DONE):
            (files.copy_tree if child.is_dir() else files.copy)(child, folder / child.name)
    files.copy(old / DONE, folder / DONE)
    # Only now: after a kill, a checkpoint in an unfinished stage would be trained on from.
    steps = [int(path.name) for path in files.children(old / CHECKPOINTS) if path.name.isdecimal()]
    if steps:
        files.copy_tree(old / CHECKPOINTS / str(max(steps)), folder / CHECKPOINTS / str(max(steps)))
