"""Opens a run or an exported model, and exports one."""

import logging
from collections.abc import Sequence
from typing import Any

from etils import epath
from flax.traverse_util import unflatten_dict

from sbnmt_jax import files, model_folder
from sbnmt_jax.config import Config, flatten, freeze, with_flags
from sbnmt_jax.config.custom import Custom, is_same
from sbnmt_jax.config.reading import as_trained
from sbnmt_jax.config.schema import DECODING_FUNCTIONS
from sbnmt_jax.devices import cache_compilations
from sbnmt_jax.errors import UserError
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.fusion import Fusion
from sbnmt_jax.models.interface import Params
from sbnmt_jax.runs import cost, workdir
from sbnmt_jax.training import CHECKPOINTS
from sbnmt_jax.translator import Translator

log = logging.getLogger(__name__)


def load(
    folder: epath.PathLike,
    *,
    stage: str | None = None,
    dtype: str | None = None,
    fusion: Fusion | None = None,
    **search: Any,
) -> Translator:
    """Opens a run or an exported model for translation.

    `stage` picks one of a run's models, `dtype` its number format, and `fusion` gives it the
    function that it was trained with. Any other keyword replaces the `search` setting of that
    name, such as `beam_size`, `rescore` or `pairing`.
    """
    cache_compilations()
    blueprint, params = open_model(folder, stage)
    return Translator(adjusted(blueprint, dtype, fusion, **search), params)


def adjusted(
    blueprint: Blueprint, dtype: str | None = None, fusion: Fusion | None = None, **search: Any
) -> Blueprint:
    if search.get("rescore") and len(blueprint.directions) == 1:
        raise UserError("Rescoring needs both directions, and this model has one.")
    model = {name: value for name, value in [("dtype", dtype), ("fusion", fusion)] if value}
    changed = blueprint.changed(model=model, search=search)
    stored, given = flatten(blueprint.config), flatten(changed.config)
    for key in DECODING_FUNCTIONS:
        if isinstance(stored[key], Custom) and not is_same(given[key], stored[key]):
            log.warning("%s is %s, but the model was made with %s.", key, given[key], stored[key])
    return changed


def functions_from(
    names: Sequence[str], folder: epath.PathLike, blueprint: Blueprint
) -> dict[str, Any]:
    """The functions of config files that a model was made with, as keywords of `load`."""
    configs = [
        c for name in names for c in (as_trained(name, stored_config(folder)), with_flags(name))
    ]
    stored, found = flatten(blueprint.config), {}
    for key in (key for key in DECODING_FUNCTIONS if isinstance(stored[key], Custom)):
        offered = [f for config in configs if isinstance(f := flatten(config)[key], Custom)]
        keyword, name = key.partition(".")[2], stored[key].name
        if same := [function for function in offered if is_same(function, stored[key])]:
            found[keyword] = same[0]
        elif any(function.name == name for function in offered):
            raise UserError(
                f"{name} has changed since {folder} was made with it. Restore it or, to try the "
                f"new one on these weights, call load(..., {keyword}={name})."
            )
    return found


def export(folder: epath.PathLike, output: epath.PathLike, stage: str | None = None) -> None:
    destination = files.locate(output)
    if destination.exists() and (not destination.is_dir() or files.children(destination)):
        raise UserError(f"{destination} is already in use. Choose a new folder for the model.")
    model, blueprint, params = _open(folder, stage)
    with files.building(destination) as local:
        blueprint.save(local, params, cost=cost.of(model))


def stored_config(folder: epath.PathLike) -> Config:
    """Of a run or an exported model, without touching its weights or any device."""
    path = files.locate(folder)
    exported = _is_export(path)
    return freeze(
        (model_folder.read_description(path) if exported else workdir.read_run(path))["config"]
    )


def open_model(folder: epath.PathLike, stage: str | None = None) -> tuple[Blueprint, Params]:
    return _open(folder, stage)[1:]


def _is_export(path: epath.Path) -> bool:
    if (path / model_folder.DESCRIPTION).exists():
        return True
    if (path / workdir.RUN).exists():
        return False
    raise UserError(
        f"{path} is neither a run nor an exported model: it has no {workdir.RUN} or "
        f"{model_folder.DESCRIPTION}."
    )


def _open(folder: epath.PathLike, stage: str | None) -> tuple[epath.Path, Blueprint, Params]:
    path = files.locate(folder)
    exported = _is_export(path)
    if exported and stage:
        raise UserError(f"{path} is a single model, and has no stages to choose from.")
    model, blueprint, params = (
        (path, Blueprint.load(path), model_folder.load_weights(path))
        if exported
        else _newest_model(path, stage)
    )
    model_folder.check_tokenizers(model, blueprint, params)
    return model, blueprint, params


def _newest_model(path: epath.Path, stage: str | None) -> tuple[epath.Path, Blueprint, Params]:
    corpus = path / workdir.CORPUS
    names = workdir.read_run(path)["models"]
    if stage and stage not in names:
        raise UserError(f"{path} has no model named {stage}. It has {', '.join(names)}.")
    wanted = [stage] if stage else names[::-1]
    for name in wanted:
        model = path / name / workdir.MODEL
        if (model / model_folder.WEIGHTS).exists():
            if name != wanted[0]:
                log.warning("The run is unfinished: using its finished stage %s.", name)
            blueprint = Blueprint.load(model, corpus).changed(
                search=workdir.tuned_search(path, name)
            )
            return model, blueprint, model_folder.load_weights(model)
        if checkpoint := _newest_checkpoint(path / name):
            log.warning("The run is unfinished: using step %d of stage %s.", checkpoint[0], name)
            return model, Blueprint.load(model, corpus), checkpoint[1]
    raise UserError(f"{path} has no weights{f' for {stage}' if stage else ''} yet.")


def _newest_checkpoint(stage: epath.Path) -> tuple[int, Params] | None:
    from sbnmt_jax.training.checkpoints import Shelf  # Finished models do not wait for orbax.

    newest = Shelf(stage / CHECKPOINTS).newest()
    return newest and (newest[0], unflatten_dict(newest[1], sep=".")["params"])
