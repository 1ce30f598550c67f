"""Search settings that a user gives in place of a model's own."""

from collections.abc import Mapping
from typing import Any

from sbnmt_jax.config.schema import AS_SEARCHED
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.blueprint import Blueprint


def with_search(blueprint: Blueprint, given: Mapping[str, Any]) -> Blueprint:
    """What tuning switched on gives way where it would undo what was asked for."""
    implied: dict[str, Any] = {}
    if given.get("top_k") or given.get("top_p", 1) != 1:
        implied["temperature"] = blueprint.config.search.temperature or 1.0
    elif not given.get("temperature", 1):
        implied |= {"top_k": 0, "top_p": 1.0}
    samples = {**implied, **given}.get("temperature")
    if samples or given.get("direction", "auto") != "auto" or not given.get("rescore", True):
        implied |= AS_SEARCHED
    changed = blueprint.changed(search={**implied, **given})
    if (given.get("rescore") or given.get("join")) and not changed.rescores:
        has = "writes half a sentence in each" if blueprint.system.halves else "has one"
        raise UserError(f"Rescoring needs both directions, and this model {has}.")
    return changed
