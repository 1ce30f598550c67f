"""What data, models and search agree on: padding, directions, and the shape of a beam."""

import enum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, Int

PAD = 0  # An empty place in any array of tokens, so no tokenizer gives this id to a subword.


class Direction(enum.StrEnum):
    L2R = "l2r"
    R2L = "r2l"


L2R, R2L = Direction.L2R, Direction.R2L

Directions = tuple[Direction, ...]
BOTH_WAYS = "both"  # In place of a direction, for a sentence of which each wrote a part.


def shares(words: Any) -> tuple[Any, Any]:
    """How many of a sentence's subwords L2R writes and how many R2L does, if each writes half."""
    return (words + 1) // 2, words // 2


class SpecialIds(NamedTuple):
    """The ids that a tokenizer has for ending a sentence, and for starting each direction."""

    eos: int
    l2r: int
    r2l: int

    def start(self, direction: Direction) -> int:
        return self.r2l if direction == R2L else self.l2r

    @property
    def tag(self) -> int:
        """Opens a back-translated source. No text encodes to it, and no other source has it."""
        return self.r2l


class Beam(NamedTuple):
    directions: int
    slots: int  # Of each direction.


class Cursor(NamedTuple):
    """The KV cache is a ring buffer: rows start at different moments, and write in one column."""

    positions: "Int[Array, ' batch']"  # How many tokens each row has written.
    column: "Int[Array, '']"
