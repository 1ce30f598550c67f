"""The Transformer. One decoder serves L2R, R2L and SB: only its streams differ."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.config.schema import ModelConfig
from sbnmt_jax.models.dropout import dropout
from sbnmt_jax.models.fusion import Fusion
from sbnmt_jax.models.interface import Batch, Model, Readout
from sbnmt_jax.models.layers import KeysValues, Layer, Project, States, View, layer_norm
from sbnmt_jax.models.precision import compute_dtype
from sbnmt_jax.symbols import PAD


class Cache(NamedTuple):
    """Search state. Step t of slot s writes cell `t * beam + s`, and no cell ever moves.

    A hypothesis is the set of cells on its path, so reordering gathers `paths` alone.
    """

    layers: list[KeysValues]
    paths: Bool[Array, "batch beam cells"]
    source: list[KeysValues]
    source_visible: Bool[Array, "batch 1 1 source_time"]


def sinusoids(length: int, width: int) -> Float[np.ndarray, "length width"]:
    """Position encodings: sines in the first half of the width, cosines in the second."""
    angles = np.arange(length)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1)[:, :width].astype(np.float32)


def _positions(segments: Int[Array, "rows time"]) -> Int[Array, "rows time"]:
    """Counts from 0 again at the start of each packed sentence."""
    columns = jnp.arange(segments.shape[1])
    starts = jnp.where(segments != jnp.roll(segments, 1, axis=1), columns, 0)
    return columns - jax.lax.cummax(starts, axis=1)


def _same_sentence(
    queries: Int[Array, "rows queries"], cells: Int[Array, "rows cells"]
) -> Bool[Array, "rows 1 queries cells"]:
    return queries[:, None, :, None] == cells[:, None, None, :]


class Stack(nn.Module):
    """Embedded tokens through a stack of layers: the encoder, or the decoder."""

    config: ModelConfig
    depth: int
    fusion: Fusion | None = None

    @nn.compact
    def __call__(
        self,
        x: States,
        view: View,
        source: Sequence[KeysValues] = (),
        cache: Sequence[KeysValues] = (),
    ) -> tuple[States, list[KeysValues]]:
        layer = nn.remat(Layer) if self.config.remat else Layer
        x = dropout(self, x, self.config.dropout)
        written = []
        for i in range(self.depth):
            x, cells = layer(self.config, self.fusion, name=f"layer_{i}")(
                x, view, source[i] if source else None, cache[i] if cache else None
            )
            written.append(cells)
        return layer_norm(x, "norm") if self.config.norm == "pre" else x, written


class Transformer(Model):
    def setup(self) -> None:
        config = self.config
        init = nn.initializers.normal(config.width**-0.5)
        self.embedding = self.param("embedding", init, (self.target_vocab, config.width))
        self.source_embedding = (
            self.embedding
            if self.source_vocab is None
            else self.param("source_embedding", init, (self.source_vocab, config.width))
        )
        self.encoder = Stack(config, config.encoder_layers)
        self.bridge = [Project(config.heads) for _ in range(config.decoder_layers)]
        self.decoder = Stack(config, config.decoder_layers, self.fusion)

    def __call__(self, batch: Batch) -> Readout:
        source, source_segments, inputs, _, segments = map(jnp.asarray, batch)
        streams, time = inputs.shape[1:]
        causal = jnp.tril(jnp.ones((time, time), bool))
        own = _same_sentence(segments, segments) & causal & (inputs != PAD)[:, :, None, :]
        view = View(
            own=own,
            partner=jnp.flip(own, 1) if streams == 2 else None,
            source=_same_sentence(jnp.tile(segments, streams), source_segments),
        )
        x = self._embed(self.embedding, inputs, _positions(segments)[:, None], time)
        x, _ = self.decoder(x, view, self._encode(source, source_segments))
        return Readout(x, self.embedding.astype(x.dtype))

    def start(self, source: Int[Array, "batch source_time"], beam: int, steps: int) -> Cache:
        config, real = self.config, source != PAD
        shape = (len(source), 1, config.heads, steps * beam, config.width // config.heads)
        empty = jnp.zeros(shape, compute_dtype(config))
        return Cache(
            layers=[KeysValues(empty, empty)] * config.decoder_layers,
            paths=jnp.zeros((len(source), beam, steps * beam), bool),
            source=self._encode(source, real.astype(jnp.int32)),
            source_visible=real[:, None, None, :],
        )

    def step(
        self,
        state: Cache,
        tokens: Int[Array, "batch beam"],
        time: Int[Array, ""],
        partners: Int[Array, "batch beam"] | None,
    ) -> tuple[Float[Array, "batch beam vocab"], Cache]:
        _, beam, cells = state.paths.shape
        new_cells = time * beam + jnp.arange(beam)
        state = state._replace(paths=state.paths | (jnp.arange(cells) == new_cells[:, None]))
        view = View(
            own=state.paths[:, None],
            partner=None if partners is None else self.reorder(state, partners).paths[:, None],
            source=state.source_visible,
            write_at=time * beam,
        )
        x = self._embed(self.embedding, tokens[:, None], time, cells // beam)
        x, layers = self.decoder(x, view, state.source, state.layers)
        logits = jnp.einsum(
            "bkw,vw->bkv",
            x[:, 0],
            self.embedding.astype(x.dtype),
            preferred_element_type=jnp.float32,
        )
        return logits, state._replace(layers=layers)

    def reorder(self, state: Cache, parents: Int[Array, "batch beam"]) -> Cache:
        return state._replace(paths=jax.vmap(lambda paths, i: paths[i])(state.paths, parents))

    def _encode(
        self, source: Int[Array, "rows source_time"], segments: Int[Array, "rows source_time"]
    ) -> list[KeysValues]:
        """The source's keys and values, for each decoder layer."""
        positions = _positions(segments)[:, None]
        x = self._embed(self.source_embedding, source[:, None], positions, source.shape[1])
        x, _ = self.encoder(x, View(_same_sentence(segments, segments)))
        return [project(x) for project in self.bridge]

    def _embed(
        self,
        table: Float[Array, "vocab width"],
        tokens: Int[Array, "batch groups queries"],
        positions: Int[Array, "..."],
        length: int,
    ) -> States:
        width = self.config.width
        words = jnp.asarray(table)[tokens] * width**0.5
        x = words + jnp.asarray(sinusoids(length, width))[positions]
        return x.astype(compute_dtype(self.config))
