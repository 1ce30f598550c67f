"""What a setting declares about itself, beside its type."""

import enum
from typing import Any

from pydantic import ValidatorFunctionWrapHandler, WrapValidator

from sbnmt_jax.config.custom import as_custom


class Binds(enum.Flag):
    """The stages whose result a setting changes. A setting's own mark replaces its section's."""

    NOTHING = enum.auto()  # It changes how fast a result comes or how it is stored.
    INDIRECTLY = enum.auto()  # Through the text that it leads to, or the stages that it makes.
    VOCABULARY = enum.auto()
    CORPUS = enum.auto()
    SAMPLE = enum.auto()
    TRAINING = enum.auto()
    TWO_WAY = enum.auto()  # Training with both directions.
    INTERACTION = enum.auto()  # Training in which they read each other.
    FINE_TUNING = enum.auto()
    PSEUDO = enum.auto()
    TEACHING = enum.auto()
    RERANK = enum.auto()
    SCORE = enum.auto()


class Is(enum.Flag):
    FILE = enum.auto()  # Of the user's machine. It counts by its content.
    PATH = enum.auto()  # Any other place on that machine, or a list of them.
    SHAPE = enum.auto()  # Weights trained with another value are of no use.
    STATE = enum.auto()  # Training cannot go on from a checkpoint that had another value.
    KEPT = enum.auto()  # By a model that is adapted, as are its model and search settings.
    WHOLE_RUN = enum.auto()  # No stage can have its own.


def _name_or_function(value: Any, as_name: ValidatorFunctionWrapHandler) -> Any:
    return as_custom(value) or as_name(value)


FUNCTION = WrapValidator(_name_or_function)  # It also takes a function of the user's.
