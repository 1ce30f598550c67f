"""Turns plain settings into a `Config`, or says which one is wrong."""

import dataclasses
import difflib
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, get_args, get_origin

import pydantic

from sbnmt_jax.config import keys
from sbnmt_jax.config.custom import as_custom
from sbnmt_jax.config.keys import flatten
from sbnmt_jax.config.schema import MAX_BEAM, Changes, Config
from sbnmt_jax.runtime.errors import UserError

# By the start of the name that pydantic gives a fault.
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "tuple": "a list",
    "greater": "at least {ge}",
    "less": "at most {le}",
    "literal": "{expected}",
    "dataclass": "a group of settings",
    "dict": "a group of settings",
}


def freeze(settings: Mapping[str, Any]) -> Config:
    """Checks every setting. Those that are left out take their defaults.

    >>> freeze({"train": {"steps": 500}}).train.steps
    500
    """
    config = _frozen(settings)
    stages: dict[str, Changes] = {}
    for name, own in config.stages.items():
        checked = _checked_after(f"stages.{name}.", own, config)
        stages[name] = _values_of(own, checked)
        _checked_after("final_search.", config.final_search, checked)
    search = _checked_after("final_search.", config.final_search, config).search
    return dataclasses.replace(
        config, stages=stages, final_search=_values_of(config.final_search, search)
    )


def changed(config: Config, changes: Changes) -> Config:
    """With some settings replaced, and without those that belong to single stages."""
    settings: Changes = dataclasses.asdict(config) | {"stages": {}, "final_search": {}}
    for key, value in flatten(_plain(changes)).items():
        keys.put(settings, key, value)
    return _frozen(settings)


def parse(key: str, text: str, kind: Any) -> Any:
    """The value of a setting from its command-line form. Lists are separated by commas."""
    inner = text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
    items = [item.strip(" '\"") for item in inner.split(",")]
    is_list = get_origin(get_args(kind)[0] if get_origin(kind) is Annotated else kind) is tuple
    try:
        given = list(filter(None, items)) if is_list else text
        return _adapter(kind).validate_python(given)
    except pydantic.ValidationError as error:
        raise _fault(key, error.errors()) from None


def setting_of(key: str) -> keys.Setting:
    prefix, rest = keys.split(key)
    choices = keys.choices_after(prefix)
    if rest in choices:
        return choices[rest]
    if prefix.startswith("stages.") and rest in keys.SETTINGS:
        raise UserError(f"{rest} holds for the whole run, so there is no {key}.")
    raise UserError(f"There is no setting {key}. Did you mean {prefix}{nearest(rest, choices)}?")


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def check_beam(key: str, beam_size: int, directions: int) -> None:
    if not 1 <= beam_size <= MAX_BEAM:
        raise UserError(f"{key} must be between 1 and {MAX_BEAM}, not {beam_size}.")
    if beam_size % directions:
        raise UserError(
            f"{key} is shared between two directions and must be even, not {beam_size}. "
            f"Try {beam_size + 1}."
        )


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def _frozen(settings: Mapping[str, Any]) -> Config:
    try:
        config: Config = _adapter(Config).validate_python(_plain(settings))
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][:2]))
        if fault["type"].startswith("unexpected"):
            setting_of(key)
        if key.startswith("extra."):
            raise UserError(f"{key} must be a number, a switch, text or a list of them.") from None
        raise _fault(key, [f for f in error.errors() if f["loc"][:2] == fault["loc"][:2]]) from None
    if config.vocab.cut:  # The source keeps its whole vocabulary.
        config = dataclasses.replace(config, vocab=dataclasses.replace(config.vocab, shared=False))
    if config.data.source == config.data.target:
        raise UserError("data.source and data.target are file suffixes, and must differ.")
    if 0 < config.search.max_length < config.search.min_length:
        raise UserError("search.max_length must be 0, for none, or at least search.min_length.")
    for name, own in [("search", vars(config.search)), ("pseudo", vars(config.pseudo))]:
        if (own["top_k"] or own["top_p"] < 1) and not own["temperature"]:
            raise UserError(f"top_k and top_p are for sampling. Set {name}.temperature above 0.")
    if config.vocab.shared and config.vocab.target_model:
        raise UserError("A shared vocabulary is given by vocab.source_model alone.")
    if config.model.bert_width and config.vocab.shared:
        raise UserError("model.bert_width is set by encoder_from, and needs vocab.shared=false.")
    return config


def _checked_after(prefix: str, own: Changes, config: Config) -> Config:
    """The config with a stage's own settings, or with the final search."""
    for key in flatten(own):
        if not key.startswith("extra."):
            setting_of(prefix + key)
    try:
        return changed(config, {"search": own} if prefix == "final_search." else own)
    except UserError as error:
        raise UserError(f"In {prefix[:-1]}: {error}") from None


def _values_of(own: Changes, checked: Any) -> Changes:
    values: Changes = {}
    for key in flatten(own):
        keys.put(values, key, flatten(checked)[key])
    return values


def _plain(value: Any) -> Any:
    """Paths as text, NumPy's and JAX's numbers as Python's, and functions by their digests."""
    if hasattr(value, "items") and not isinstance(value, type):
        return {name: _plain(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if getattr(value, "shape", None) == ():
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str) else as_custom(value) or value


def _fault(key: str, faults: list[Any]) -> UserError:
    """A setting that may be of several types has a fault for each."""
    wanted = [_WANTED[f["type"].split("_")[0]].format_map(f.get("ctx", {})) for f in faults]
    value, choices = (
        faults[0]["input"],
        faults[0].get("ctx", {}).get("expected", "").split("'")[1::2],
    )
    hint = f" Did you mean {nearest(value, choices)}?" if choices and isinstance(value, str) else ""
    return UserError(
        f"{key} must be {' or '.join(dict.fromkeys(wanted))}, not {value!r:.80}.{hint}"
    )
