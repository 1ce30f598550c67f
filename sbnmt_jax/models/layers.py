"""The layers of which architectures are made. Activations are `[batch, groups, queries, width]`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sbnmt_jax.models import attention
from sbnmt_jax.models.attention import Heads, Keys, Memory, Values, attend, sb_attend, swapped
from sbnmt_jax.models.fusion import Interaction
from sbnmt_jax.models.masks import Mask, Positions, View, remember
from sbnmt_jax.models.probes import States, record_attention
from sbnmt_jax.ops import weights
from sbnmt_jax.ops.backend import is_bound_by_launches
from sbnmt_jax.ops.dropout import dropout
from sbnmt_jax.ops.products import product

Rotate = Callable[[Heads, Positions], Heads]  # Gives queries and keys their positions.


class Style(NamedTuple):
    """The details in which Transformers differ. Its layers are made in a compact module."""

    biases: bool = False
    head_width: int = 0  # With 0, the heads share the width of the states.
    activation: Callable[[Array], Array] = nn.relu
    gated: bool = False
    norm: type[nn.LayerNorm | nn.RMSNorm] = nn.LayerNorm
    epsilon: float = 1e-6

    def dense(self, x: States, features: int, name: str) -> Float[Array, "batch groups queries _"]:
        return Dense(features, self.biases, name=name)(x)

    def normalise(self, x: States, name: str) -> States:
        # The "fast" variance moves fewer bytes, but XLA makes two GPU kernels of it and not one.
        fast = not is_bound_by_launches(x.size)
        return self.norm(self.epsilon, dtype=x.dtype, use_fast_variance=fast, name=name)(x)


class KeysValues(NamedTuple):
    keys: Keys
    values: Values

    def seen(self, visible: Mask) -> Memory:
        return Memory(self.keys, self.values, visible)


class Dense(nn.Module):
    """Like `nn.Dense`, but its kernel can be quantised."""

    features: int
    biased: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*positions inputs"]) -> Float[Array, "*positions outputs"]:
        y = product(x, weights.kernel(self, "kernel", (x.shape[-1], self.features)), x.dtype)
        return y + zeros(self, "bias", self.features).astype(y.dtype) if self.biased else y


def zeros(layer: nn.Module, name: str, size: int) -> Float[Array, " size"]:
    """Declares a vector that starts at 0."""
    return jnp.asarray(layer.param(name, nn.initializers.zeros, (size,)))


def dense(
    x: Float[Array, "*positions inputs"], features: int, name: str
) -> Float[Array, "*positions outputs"]:
    return Dense(features, name=name)(x)


def layer_norm(x: States, name: str) -> States:
    return Style().normalise(x, name)


def split_heads(x: States, heads: int) -> Heads:
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)


def merge_heads(x: Heads) -> States:
    x = x.swapaxes(-2, -3)
    return x.reshape(*x.shape[:-2], -1)


def read_source(
    layer: nn.Module,
    queries: States,
    source: Memory,
    score: attention.Score = attention.scaled_dot,
    name: str = "source",
) -> States:
    """Attention to a source. All groups ask as one, so that it is never tiled."""
    (batch, groups, count, width), heads = queries.shape, source.keys.shape[2]
    read = attend(split_heads(queries.reshape(batch, 1, -1, width), heads), source, score)
    by_group = read.weights.reshape(batch, heads, groups, count, -1).swapaxes(1, 2)
    record_attention(layer, name, by_group)
    return merge_heads(read.values).reshape(queries.shape)


def read_partner(
    layer: nn.Module, x: States, view: View, interaction: Interaction | None, cache: Values | None
) -> tuple[States, Values | None]:
    """SB for a decoder without self-attention: its states attend to the partner's so far."""
    if interaction is None or view.partner is None:
        return x, cache
    history = split_heads(x, 1)
    entries = history if cache is None else remember(cache, history, view, axis=-2)
    # The queries change sides, since the entries may be a whole cache.
    read = attend(swapped(history), Memory(entries.mT, entries, swapped(view.partner)))
    future = jax.tree.map(swapped, read)
    record_attention(layer, "future", future.weights)
    return merge_heads(interaction(layer, history, future.values)), entries


class Project(nn.Module):
    """Turns states into keys and values."""

    heads: int
    width: int
    style: Style = Style()

    @nn.compact
    def __call__(self, x: States) -> KeysValues:
        projected = (self.style.dense(x, self.width, name) for name in ("key", "value"))
        keys, values = (split_heads(each, self.heads) for each in projected)
        return KeysValues(keys.mT, values)


class SelfAttention(nn.Module):
    """SB attention when there is an interaction and a partner; otherwise the ordinary kind."""

    heads: int
    interaction: Interaction | None = None
    rotate: Rotate | None = None
    style: Style = Style()

    @nn.compact
    def __call__(
        self, x: States, view: View, cache: KeysValues | None
    ) -> tuple[States, KeysValues]:
        style, width = self.style, x.shape[-1]
        inner = self.heads * style.head_width or width
        queries = split_heads(style.dense(x, inner, "query"), self.heads)
        keys, values = Project(self.heads, inner, style, name="project")(x)
        if self.rotate:
            queries = self.rotate(queries, view.positions)
            keys = self.rotate(keys.mT, view.positions).mT
        if cache is not None:
            keys = remember(cache.keys, keys, view, axis=-1)
            values = remember(cache.values, values, view, axis=-2)

        own = Memory(keys, values, view.own, view.bias)
        if self.interaction is None or view.partner is None:
            history = attend(queries, own)
            heads = history.values
        else:
            history, future = sb_attend(queries, own, view.partner)
            record_attention(self, "future", future.weights)
            heads = self.interaction(self, history.values, future.values)
        record_attention(self, "history", history.weights)
        return style.dense(merge_heads(heads), width, "output"), KeysValues(keys, values)


class SourceAttention(nn.Module):
    kind: str = "source"  # The name under which its weights are recorded.
    style: Style = Style()

    @nn.compact
    def __call__(self, x: States, source: Memory) -> States:
        heads, depth = source.keys.shape[2:4]
        queries = self.style.dense(x, heads * depth, "query")
        read = read_source(self, queries, source, name=self.kind)
        return self.style.dense(read, x.shape[-1], "output")


class FeedForward(nn.Module):
    width: int
    style: Style = Style()

    @nn.compact
    def __call__(self, x: States) -> States:
        style = self.style
        hidden = style.activation(style.dense(x, self.width, "expand"))
        if style.gated:
            hidden *= style.dense(x, self.width, "linear")
        return style.dense(hidden, x.shape[-1], "output")


class Layer(nn.Module):
    """A Transformer's layer. It attends to each of its sources in turn; an encoder's has none."""

    heads: int
    ffn_width: int
    norm: str  # Whether it comes before each sublayer ("pre") or after it ("post").
    dropout: float
    interaction: Interaction | None = None
    rotate: Rotate | None = None
    style: Style = Style()

    @nn.compact
    def __call__(
        self, x: States, view: View, sources: Mapping[str, Memory], cache: KeysValues | None
    ) -> tuple[States, KeysValues]:
        style = self.style

        def read(x: States, norm: str) -> States:
            return style.normalise(x, norm) if self.norm == "pre" else x

        def add(x: States, update: States, norm: str) -> States:
            x = x + dropout(self, update, self.dropout)
            return style.normalise(x, norm) if self.norm == "post" else x

        own = SelfAttention(self.heads, self.interaction, self.rotate, style, name="self_attention")
        update, cache = own(read(x, "self_norm"), view, cache)
        x = add(x, update, "self_norm")
        for kind, source in sources.items():
            attending = SourceAttention(kind, style, name=f"{kind}_attention")
            x = add(x, attending(read(x, f"{kind}_norm"), source), f"{kind}_norm")
        feed_forward = FeedForward(self.ffn_width, style, name="feed_forward")
        return add(x, feed_forward(read(x, "feed_forward_norm")), "feed_forward_norm"), cache
