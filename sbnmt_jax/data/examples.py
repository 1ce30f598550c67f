"""Training examples: a source with one target for each stream. With two, the paper's triples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from sbnmt_jax.data.packing import Lengths
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.symbols import Directions, SpecialIds, shares


@dataclass(frozen=True)
class Examples:
    """Every source, once with each variant. A variant names the targets of the streams.

    Example e is source `e % len(source)` in variant `e // len(source)`. An empty target leaves
    its stream out of that example: it has no loss, and its partner reads nothing from it.
    """

    source: Sentences
    variants: Sequence[Sequence[Sentences]]
    directions: Directions
    special: tuple[SpecialIds, SpecialIds]  # Of the source's tokenizer and of the target's.
    pseudo: Sequence[tuple[int, int]] = ()  # Each (variant, stream) that a model wrote.
    learns_pseudo: bool = True  # If not, those are read by their partner and have no loss.
    halves: bool = False  # Each stream has its half of the sentence, and EOS if there is room.

    def lengths(self) -> tuple[Lengths, Lengths]:
        """The source and target positions that each example takes up, with EOS."""
        longest = [np.max([t.lengths() for t in targets], axis=0) for targets in self.variants]
        sources = np.tile(self.source.lengths(), len(longest))
        return sources + 1, self.last_column(np.concatenate(longest)) + 1

    def last_column(self, words: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Where R2L has its EOS, for targets of so many words."""
        return shares(words)[1] if self.halves else words

    def locate(
        self, examples: Int[np.ndarray, " n"]
    ) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
        """The variant and the sentence of each example."""
        return np.divmod(examples, len(self.source))
