"""What training and search ask of a model, whatever its architecture."""

from typing import Any, NamedTuple

import flax.linen as nn
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from sbnmt_jax.config.schema import ModelConfig
from sbnmt_jax.models.fusion import Fusion

Params = PyTree


class Batch(NamedTuple):
    """Rows of packed sentences. Segments number a row's sentences from 1; 0 is unused space.

    The streams of a sentence start in the same column, and the shorter ends in padding.
    """

    source: Int[ArrayLike, "rows source_time"]
    source_segments: Int[ArrayLike, "rows source_time"]
    inputs: Int[ArrayLike, "rows streams time"]
    targets: Int[ArrayLike, "rows streams time"]
    segments: Int[ArrayLike, "rows time"]


class Readout(NamedTuple):
    """Logits, left as two factors so that a loss need not hold them all at once."""

    states: Float[Array, "*positions width"]
    embedding: Float[Array, "vocab width"]


class Model(nn.Module):
    """`__call__` is teacher forcing. The other three methods decode one position at a time."""

    config: ModelConfig
    target_vocab: int
    source_vocab: int | None = None  # None ties the source's embedding to the target's.
    fusion: Fusion | None = None  # None switches the interaction off.

    def __call__(self, batch: Batch) -> Readout:
        raise NotImplementedError

    def start(self, source: Int[Array, "batch source_time"], beam: int, steps: int) -> Any:
        """The state from which `beam` hypotheses a sentence can take `steps` steps."""
        raise NotImplementedError

    def step(
        self,
        state: Any,
        tokens: Int[Array, "batch beam"],
        time: Int[Array, ""],
        partners: Int[Array, "batch beam"] | None,
    ) -> tuple[Float[Array, "batch beam vocab"], Any]:
        """Feeds each hypothesis a token, and returns logits for its next one."""
        raise NotImplementedError

    def reorder(self, state: Any, parents: Int[Array, "batch beam"]) -> Any:
        """Makes each slot continue the hypothesis that was in its parent's slot."""
        raise NotImplementedError
