"""Token ids that mean the same in every vocabulary. No text encodes to them."""

import enum

PAD = 0
EOS = 1
RESERVED = 4


class Direction(enum.IntEnum):
    """A writing direction. Its value is the token that starts its stream."""

    L2R = 2
    R2L = 3

    @property
    def label(self) -> str:
        return self.name.lower()


L2R, R2L = Direction.L2R, Direction.R2L

Directions = tuple[Direction, ...]
