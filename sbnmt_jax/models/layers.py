"""The Transformer's encoder and decoder layers.

Activations are `[batch, groups, queries, width]`, and self-attention stays within a group.
Under teacher forcing a group is a stream and its queries are positions. In search there is one
group, and its queries are the hypotheses of the beam.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.config.schema import ModelConfig
from sbnmt_jax.models.attention import Heads, Memory, attend, sb_attend
from sbnmt_jax.models.dropout import dropout
from sbnmt_jax.models.fusion import Fusion

States = Float[Array, "batch groups queries width"]
Mask = Bool[Array, "batch groups queries cells"]


class KeysValues(NamedTuple):
    keys: Float[Array, "batch groups heads cells depth"]
    values: Float[Array, "batch groups heads cells depth"]


class View(NamedTuple):
    """The cells that each query sees, the same in every layer."""

    own: Mask
    partner: Mask | None = None
    source: Bool[Array, "batch 1 all_queries source_time"] | None = None
    write_at: Int[Array, ""] | int = 0  # The first cache cell of this search step.


def _dense(x: States, features: int, name: str) -> States:
    return nn.Dense(features, use_bias=False, dtype=x.dtype, name=name)(x)


def _to_heads(x: States, heads: int, name: str) -> Heads:
    projected = _dense(x, x.shape[-1], name)
    return projected.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def _from_heads(x: Heads) -> States:
    x = x.swapaxes(-2, -3)
    merged = x.reshape(*x.shape[:-2], -1)
    return _dense(merged, merged.shape[-1], "output")


def layer_norm(x: States, name: str) -> States:
    return nn.LayerNorm(dtype=x.dtype, name=name)(x)


class Project(nn.Module):
    """Turns states into keys and values."""

    heads: int

    @nn.compact
    def __call__(self, x: States) -> KeysValues:
        return KeysValues(_to_heads(x, self.heads, "key"), _to_heads(x, self.heads, "value"))


class SelfAttention(nn.Module):
    """SB attention when there is a fusion and a partner; ordinary self-attention otherwise."""

    config: ModelConfig
    fusion: Fusion | None

    @nn.compact
    def __call__(
        self, x: States, view: View, cache: KeysValues | None
    ) -> tuple[States, KeysValues]:
        config, fusion = self.config, self.fusion
        queries = _to_heads(x, config.heads, "query")
        cells = Project(config.heads, name="project")(x)
        if cache is not None:
            write = functools.partial(
                jax.lax.dynamic_update_slice_in_dim, start_index=view.write_at, axis=-2
            )
            cells = jax.tree.map(write, cache, cells)
        own = Memory(*cells, view.own)
        if fusion is None or view.partner is None:
            return _from_heads(attend(queries, own)), cells

        def fuse(history: Heads, future: Heads) -> Heads:
            future = dropout(self, future, config.future_dropout)
            return fusion(history, future, config.fusion_weight)

        # With search's single group the flip does nothing, and XLA computes the scores once.
        partner = Memory(jnp.flip(cells.keys, 1), jnp.flip(cells.values, 1), view.partner)
        return _from_heads(sb_attend(queries, own, partner, fuse)), cells


class SourceAttention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: States, source: Memory) -> States:
        # All groups ask as one, so that the source is never tiled.
        queries = _to_heads(x.reshape(len(x), 1, -1, x.shape[-1]), self.heads, "query")
        return _from_heads(attend(queries, source)).reshape(x.shape)


class FeedForward(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: States) -> States:
        return _dense(nn.relu(_dense(x, self.width, "expand")), x.shape[-1], "output")


class Layer(nn.Module):
    """A decoder layer when given a source, and an encoder layer when not."""

    config: ModelConfig
    fusion: Fusion | None = None

    @nn.compact
    def __call__(
        self, x: States, view: View, source: KeysValues | None, cache: KeysValues | None
    ) -> tuple[States, KeysValues]:
        config = self.config

        def read(x: States, norm: str) -> States:
            return layer_norm(x, norm) if config.norm == "pre" else x

        def add(x: States, update: States, norm: str) -> States:
            x = x + dropout(self, update, config.dropout)
            return layer_norm(x, norm) if config.norm == "post" else x

        attention = SelfAttention(config, self.fusion, name="self_attention")
        update, cells = attention(read(x, "self_norm"), view, cache)
        x = add(x, update, "self_norm")
        if source is not None and view.source is not None:
            source_attention = SourceAttention(config.heads, name="source_attention")
            update = source_attention(read(x, "source_norm"), Memory(*source, view.source))
            x = add(x, update, "source_norm")
        update = FeedForward(config.ffn_width, name="feed_forward")(read(x, "feed_forward_norm"))
        return add(x, update, "feed_forward_norm"), cells
