"""Opens a run or an exported model, with the settings and functions that a user gives."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, overload

from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from sbnmt_jax.config import flatten, functions, with_flags
from sbnmt_jax.config.custom import Custom
from sbnmt_jax.config.reading import as_trained
from sbnmt_jax.inference.devices import Member
from sbnmt_jax.inference.loaded import LoadedModel
from sbnmt_jax.inference.overrides import with_search
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.runtime.compilation import cache_compilations
from sbnmt_jax.runtime.errors import UserError, device_in_use
from sbnmt_jax.storage import model_folder, opening
from sbnmt_jax.storage.blueprint import Blueprint, for_decoding
from sbnmt_jax.storage.migration import is_same

log = logging.getLogger(__name__)

_OF_THE_MODEL = ("dtype", "fusion", "architecture")


@overload
def load(folder: list[Any], *, stage: str | None = None, **settings: Any) -> Translator: ...
@overload
def load(folder: epath.PathLike, *, stage: str | None = None, **settings: Any) -> LoadedModel: ...
def load(folder: Any, *, stage: str | None = None, **settings: Any) -> Translator:
    """Opens a run or an exported model, or a list of them as an ensemble.

    >>> load("runs/sb_toy", beam_size=8).translate(["The dog has seen the ball."])

    `stage` picks one of a run's models, and `dtype` its number format. `architecture` and `fusion`
    give it those that it was trained with, and `extra` changes what they ask for. Any other keyword
    replaces the `search` setting of that name, such as `beam_size`, `rescore` or `pairing`.
    """
    cache_compilations()
    with device_in_use():
        if isinstance(folder, list | tuple):
            first, *others = open_ensemble(folder, stage, (), **settings)
            return Translator(*first, *others)
        return LoadedModel(*open_with(folder, stage, (), **settings))


def open_ensemble(
    folders: Sequence[epath.PathLike],
    stage: str | None,
    config_files: Sequence[str],
    /,
    **settings: Any,
) -> list[Member]:
    """The first gives the precision and the search, in the directions that all of them have."""
    if not folders:
        raise UserError("An ensemble needs at least one model.")
    first, params = open_with(folders[0], stage, config_files, **settings)
    if len(folders) > 1 and not settings.get("dtype"):
        first = first.unquantised()
    settings["dtype"], others = first.config.model.dtype, []
    for folder in folders[1:]:
        other, own = open_with(folder, stage, config_files, **settings)
        common = tuple(way for way in first.directions if way in other.directions)
        if reason := _mismatch(first, other) or ("" if common else "they share no direction"):
            raise UserError(f"{folders[0]} and {folder} cannot be an ensemble: {reason}.")
        first = dataclasses.replace(first, directions=common)
        others.append((other, own))
    return [(first, params), *others]


def _mismatch(one: Blueprint, other: Blueprint) -> str:
    (a, b), data = (one.system, other.system), (one.config.data, other.config.data)
    if [side.model for side in one.vocabulary] != [side.model for side in other.vocabulary]:
        return "their vocabularies differ"
    if len({(each.source, each.target) for each in data}) > 1:
        return "their data.source or data.target differ"
    if a.separate or b.separate:
        return "a reranker is two models already"
    if (a.halves, a.searched) != (b.halves, b.searched):
        return f"{a.name} and {b.name} models search in different ways"
    return ""


def open_with(
    folder: epath.PathLike, stage: str | None, config_files: Sequence[str], /, **settings: Any
) -> Member:
    """With the settings that `load` takes, and those of its functions that the files have."""
    path, stored, params = opening.locate_model(folder, stage)
    search = _functions_from(config_files, folder, stored) | settings
    model = {name: value for name in _OF_THE_MODEL if (value := search.pop(name, None))}
    extra = search.pop("extra", {})
    blueprint = with_search(stored.changed(model=model, extra=extra), search)

    before, now = flatten(stored.config), flatten(blueprint.config)
    replaced = [key for key in functions.DECODING if not is_same(now[key], before[key])]
    for key in replaced:
        if isinstance(before[key], Custom):
            log.warning("%s is %s, but the model was made with %s.", key, now[key], before[key])
    if unused := sorted(extra.keys() - for_decoding(blueprint.config).extra.keys()):
        raise UserError(f"None of this model's functions asks for extra.{unused[0]}.")
    if "model.fusion" in replaced:  # The weights of the fusion that it had are not needed.
        wanted, given = blueprint.shapes(), flatten_dict(params, sep=".")
        params = unflatten_dict({name: x for name, x in given.items() if name in wanted}, sep=".")
    model_folder.check_weights(path, blueprint, params)
    return blueprint, params


def _functions_from(
    names: Sequence[str], folder: epath.PathLike, blueprint: Blueprint
) -> dict[str, Any]:
    """The functions of config files that a model was made with, as keywords of `load`."""
    configs = [
        flatten(config)
        for name in names
        for config in (as_trained(name, opening.stored_config(folder)), with_flags(name))
    ]
    offered = [value for flat in configs for value in flat.values() if isinstance(value, Custom)]
    stored, found = flatten(blueprint.config), {}
    for key in (key for key in functions.DECODING if isinstance(stored[key], Custom)):
        keyword, name = key.partition(".")[2], stored[key].name
        if same := [function for function in offered if is_same(function, stored[key])]:
            found[keyword] = same[0]
        elif any(function.name == name for function in offered):
            raise UserError(
                f"{name} has changed since {folder} was made with it. Restore it or, to try the "
                f"new one on these weights, call load(..., {keyword}={name})."
            )
    return found
