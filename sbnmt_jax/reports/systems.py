"""From the arguments of `sbnmt compare` to systems, each with one member for every seed."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from etils import epath

from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage import model_folder, workdir


class Member(NamedTuple):
    path: epath.Path  # A run, an exported model or an output file.
    stage: str | None = None  # Of a run.

    @property
    def is_model(self) -> bool:
        return self.path.is_dir()

    @property
    def location(self) -> epath.Path:
        return self.path / self.stage if self.stage else self.path

    @property
    def model(self) -> epath.Path:
        return self.path / self.stage / workdir.MODEL if self.stage else self.path


def systems_of(arguments: Iterable[str]) -> dict[str, list[Member]]:
    """Members share a system if given one name, or if they are stages that differ only in seed."""
    groups: dict[tuple[bool, str], dict[str, Member]] = {}
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if equals and name and not files.locate(argument).exists():
            member = _members(files.locate(path))[-1]
            groups.setdefault((True, name), {})[str(member.location)] = member
            continue
        for member in _members(files.locate(argument)):
            # A stage that was copied from another run is the same member, and counts once.
            # One that was trained again with the same seed is no further seed, but another system.
            system, seed = _settings(member, ignoring="seed"), _settings(member)
            for again in itertools.count():
                group = groups.setdefault((False, f"{system} {again}"), {})
                if _made(group.setdefault(seed, member)) == _made(member):
                    break

    members = [list(group.values()) for group in groups.values()]
    choices = [
        [name] * 3 if named else _names(first.location)
        for (named, name), (first, *_) in zip(groups, members, strict=True)
    ]
    counts = Counter(name for names in choices for name in set(names))
    names = [next((name for name in names if counts[name] == 1), names[-1]) for names in choices]
    return dict(zip(names, members, strict=True))


def _names(path: epath.Path) -> list[str]:
    return [path.name, f"{path.parent.name}/{path.name}", str(path)]


def _members(path: epath.Path) -> list[Member]:
    if (path / workdir.RUN).exists():
        return list(_finished(path, workdir.read_run(path)["models"]))
    if (path / workdir.MODEL / model_folder.DESCRIPTION).exists():
        if (path.parent / workdir.RUN).exists():
            return list(_finished(path.parent, [path.name]))
    elif (path / model_folder.DESCRIPTION).exists() or (path.exists() and not path.is_dir()):
        return [Member(path)]
    raise UserError(f"{path} is not a run, one of a run's models, an export or an output file.")


def _finished(run: epath.Path, stages: list[str]) -> Iterator[Member]:
    for stage in stages:
        if not (run / stage / workdir.DONE).exists():
            raise UserError(f"{run / stage} is unfinished. Name the finished stages one by one.")
        yield Member(run, stage)


def _settings(member: Member, ignoring: str = "") -> str:
    if not member.stage:
        return str(member.path)
    made_with = files.read_json(member.location / workdir.FINGERPRINT)
    for settings in made_with.values():
        settings.pop(ignoring, None)
    final = workdir.final_search(member.path, member.stage)
    tuned = bool(workdir.tuned(member.path, member.stage))
    return json.dumps([member.stage, tuned, final, made_with], sort_keys=True)


def _made(member: Member) -> object:
    """What tells apart two stages with the same settings."""
    if not member.stage:
        return None
    devices = workdir.read_run(member.path)["config"]["train"]["cpu_devices"]
    return model_folder.weights_digest(member.model), devices
