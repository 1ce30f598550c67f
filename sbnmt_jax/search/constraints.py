"""Which tokens a hypothesis may write. A bar changes no other token's probability."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Int, PyTree

from sbnmt_jax.search.strategies import Logits, Progress
from sbnmt_jax.symbols import PAD

Slots = Int[Array, "batch directions slots"]

OPENINGS = "openings"  # In `Sources.given`: each direction's first tokens, padded to the steps.


class Constraint(struct.PyTreeNode):
    """It may keep a memory of each hypothesis, in arrays of `[batch, directions, slots, ...]`."""

    def begin(self, shape: tuple[int, int, int]) -> PyTree:
        return ()

    def extend(self, memory: PyTree, tokens: Slots) -> PyTree:
        return memory

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        """With -inf for each token that it bars."""
        raise NotImplementedError


class AllOf(Constraint):
    """One after another."""

    constraints: tuple[Constraint, ...]

    def begin(self, shape: tuple[int, int, int]) -> PyTree:
        return [constraint.begin(shape) for constraint in self.constraints]

    def extend(self, memory: PyTree, tokens: Slots) -> PyTree:
        return [c.extend(own, tokens) for c, own in zip(self.constraints, memory, strict=True)]

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        for constraint, own in zip(self.constraints, memory, strict=True):
            logits = constraint(logits, own, progress)
        return logits


class Opening(AllOf):
    """Each direction first writes the tokens that it was given, whatever the others would bar."""

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        time = progress.time[:, None, None]
        due = jnp.take_along_axis(progress.given[OPENINGS], time, -1, mode="clip")[..., None]
        is_forced = (due != PAD) & (time < progress.limits[..., None])[..., None]
        forced = jnp.where(jnp.arange(logits.shape[-1]) == due, logits, -jnp.inf)
        return jnp.where(is_forced, forced, super().__call__(logits, memory, progress))


class Banned(Constraint):
    """Tokens that no output may hold."""

    banned: Bool[Array | np.ndarray, " vocab"]

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        return jnp.where(self.banned, -jnp.inf, logits)


class Length(Constraint):
    """EOS comes after `least` tokens at the earliest, and at a sentence's limit at the latest."""

    least: int | Int[Array | np.ndarray, "*directions"] = 1

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        is_eos = jnp.arange(logits.shape[-1]) == progress.eos
        time, limit = progress.time[:, None, None, None], progress.limits[..., None, None]
        may_end = time >= jnp.reshape(self.least, (-1, 1, 1))
        allowed = jnp.where(time < limit, ~is_eos | may_end, is_eos)
        return jnp.where(allowed, logits, -jnp.inf)


class First(Constraint):
    """L2R writes `token` first, if the limit leaves room for text after it, and never again."""

    token: int | Int[Array, ""]
    backward: Bool[Array | np.ndarray, " directions"]

    def __call__(self, logits: Logits, memory: PyTree, progress: Progress) -> Logits:
        is_due = ((progress.time[:, None] == 0) & (progress.limits > 1))[..., None, None]
        allowed = is_due == (jnp.arange(logits.shape[-1]) == self.token)
        return jnp.where(allowed | self.backward[:, None, None], logits, -jnp.inf)


class Visible(Constraint):
    """A hypothesis ends only once it holds a token that is not blank."""

    blank: Bool[Array | np.ndarray, " vocab"]

    def begin(self, shape: tuple[int, int, int]) -> Bool[Array, "batch directions slots"]:
        return jnp.zeros(shape, bool)

    def extend(
        self, memory: Bool[Array, "batch directions slots"], tokens: Slots
    ) -> Bool[Array, "batch directions slots"]:
        return memory | ~self.blank[tokens]

    def __call__(
        self, logits: Logits, memory: Bool[Array, "batch directions slots"], progress: Progress
    ) -> Logits:
        room = (progress.limits - progress.time[:, None])[..., None, None]
        leads_to_text = (jnp.arange(len(self.blank)) != progress.eos) & ((room > 1) | ~self.blank)
        return jnp.where(memory[..., None] | leads_to_text, logits, -jnp.inf)
