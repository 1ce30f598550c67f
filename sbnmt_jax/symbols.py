"""What models and search agree on: the reserved ids, the beam's shape, and the time."""

import enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jaxtyping import Array, Int

PAD = 0
EOS = 1
RESERVED = 4  # No text encodes to an id below this.


class Direction(enum.IntEnum):
    """A writing direction. Its value is the token that starts its stream."""

    L2R = 2
    R2L = 3

    @property
    def label(self) -> str:
        return self.name.lower()


L2R, R2L = Direction.L2R, Direction.R2L

Directions = tuple[Direction, ...]


class Beam(NamedTuple):
    directions: int
    slots: int  # Of each direction.


class Time(NamedTuple):
    """Where a search is. Rows start at different moments, and write round one ring of columns."""

    positions: "Int[Array, ' batch']"  # The tokens that each row has written.
    column: "Int[Array, '']"
