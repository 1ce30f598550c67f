"""Everything about a model but its weights."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, Self

from flax.traverse_util import flatten_dict

from sbnmt_jax.config import Config, changed, flatten, functions
from sbnmt_jax.config.custom import Custom
from sbnmt_jax.config.schema import SearchConfig
from sbnmt_jax.data.profile import Profile
from sbnmt_jax.data.tokenizer import Vocabulary
from sbnmt_jax.models import fusion
from sbnmt_jax.models.architecture import Architecture
from sbnmt_jax.models.interface import Model, declared
from sbnmt_jax.models.names import ARCHITECTURES, PLAIN, System
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.symbols import Direction, Directions, SpecialIds

Shapes = dict[str, tuple[int, ...]]  # Of weights, by name.


def architecture_of(config: Config) -> Architecture:
    given = functions.function_of(
        "model.architecture",
        config.model.architecture,
        ARCHITECTURES,
        config.extra,
        vars(config.model),
    )
    try:
        architecture = given() if callable(given) else given
    except TypeError as error:
        raise UserError(f"model.architecture could not be made: {error}") from error
    if not isinstance(architecture, Architecture):
        raise UserError(f"model.architecture must give an Architecture, not {architecture!r:.80}.")
    return architecture


def module_of(
    config: Config, system: System, special: SpecialIds, target_vocab: int, source_vocab: int | None
) -> Model:
    model, architecture = config.model, architecture_of(config)
    if not isinstance(architecture, system.needs):
        raise UserError(f"{system.name} needs a {system.needs.__name__} as model.architecture.")
    module = system.module(architecture, target_vocab, special, source_vocab, precision=model.dtype)
    if not system.interacts:
        return module
    return module.clone(
        fusion=functions.function_of("model.fusion", model.fusion, vars(fusion), config.extra),
        fusion_weight=model.fusion_weight,
        future_dropout=model.future_dropout,
    )


def searched(search: SearchConfig, directions: Directions, system: System) -> Directions:
    """Which of a model's directions such a search writes in."""
    able = directions[: system.searched]
    if system.halves and (search.temperature or search.direction != "auto"):
        raise UserError(
            "A meet model writes half a sentence in each direction, so it can neither sample nor "
            "search in one. Use its teacher for that."
        )
    if search.direction == "auto":  # A sample has no partner, and so follows the model's scores.
        return able[:1] if search.temperature else able
    if search.direction not in able:
        raise UserError(f"The direction is {search.direction}, but this model writes {able[0]}.")
    return (Direction(search.direction),)


def shapes_of(params: Params) -> Shapes:
    return {name: x.shape for name, x in flatten_dict(params, sep=".").items()}


def mismatches(wanted: Shapes, found: Shapes) -> str:
    """The first few, in words; "" if there are none."""

    def fault(name: str) -> str:
        if name in wanted and name in found:
            return f"{name} has the shape {found[name]} and not {wanted[name]}"
        return f"{name} is missing" if name in wanted else f"{name} has no place"

    names = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
    more = f"; and {len(names) - 3} more" * (len(names) > 3)
    return "; ".join(map(fault, names[:3])) + more + "." * bool(names)


@dataclass(frozen=True)
class Blueprint:
    config: Config
    vocabulary: Vocabulary
    directions: Directions
    system: System
    profile: Profile = Profile()

    @functools.cached_property
    def search(self) -> SearchConfig:
        """The search settings, with what they leave to the corpus decided."""
        return self.profile.settled(self.config.search)

    @functools.cached_property
    def search_directions(self) -> Directions:
        return searched(self.config.search, self.directions, self.system)

    @property
    def can_rescore(self) -> bool:
        return len(self.directions) == 2 and not self.system.halves

    @property
    def rescores(self) -> bool:
        search, reranks = self.config.search, self.system.separate
        wanted = search.rescore or search.join or (reranks and len(self.search_directions) == 2)
        return wanted and self.can_rescore

    @property
    def is_complete(self) -> bool:
        """Whether it has the user's functions that its module is made of."""
        model = self.config.model
        needed = [model.architecture, *([model.fusion] if self.system.interacts else [])]
        return not any(isinstance(value, Custom) and value.function is None for value in needed)

    def model(self) -> Model:
        """The Linen module, or that of each member."""
        source, target = self.vocabulary
        source_vocab = None if self.vocabulary.shared else source.size
        return module_of(self.config, self.system, target.special, target.size, source_vocab)

    def scoring_model(self) -> Model:
        """With the interaction off where a stream would read its own answer from its partner."""
        return self.model() if self.system.halves else self.model().clone(fusion=None)

    def unquantised(self) -> Self:
        """For uses of which tuning has not shown that int8 does no harm."""
        is_tuned = self.config.model.dtype == "fastest"
        return self.changed(model={"dtype": "auto"}) if is_tuned else self

    def shapes(self) -> Shapes:
        own = declared(self.model())["params"]
        return shapes_of(self.joined([own] * (len(self.directions) if self.system.separate else 1)))

    def members(self, params: Params) -> list[tuple[Self, Params]]:
        """The single models of which it consists: a reranker's two, or else itself."""
        if not self.system.separate:
            return [(self, params)]
        return [
            (dataclasses.replace(self, directions=(direction,), system=PLAIN), params[direction])
            for direction in self.directions
        ]

    def joined(self, members: list[Params]) -> Params:
        """Its weights, from those of its members."""
        names = [direction.value for direction in self.directions]
        return dict(zip(names, members, strict=True)) if self.system.separate else members[0]

    def changed(self, **sections: dict[str, Any]) -> Self:
        """With some settings replaced, as in `changed(search={"beam_size": 8})`."""
        return dataclasses.replace(self, config=changed(self.config, sections))


def for_decoding(config: Config) -> Config:
    """A model is passed around, and takes along only the `extra` that decoding asks for."""
    settings = {key: flatten(config)[key] for key in functions.DECODING}
    return dataclasses.replace(config, extra=functions.extra_for(settings, config.extra))
