"""ABD-NMT: a backward decoder drafts greedily, and the forward decoder then reads its states."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.models import masks
from sbnmt_jax.models.interface import Batch, Readout
from sbnmt_jax.models.layers import Project, States
from sbnmt_jax.models.transformer import Cache, Source, Stack, Transformer, project
from sbnmt_jax.symbols import EOS, PAD, R2L, Beam, Time

Sentences = Int[Array, "rows sentences"]  # A number for each sentence of a packed row.


class _Draft(NamedTuple):
    time: Int[Array, ""]
    cache: Cache
    tokens: Sentences
    writing: Bool[Array, "rows sentences"]
    states: Float[Array, "rows steps sentences width"]
    segments: Int[Array, "rows steps sentences"]


def draft_limit(source_length: Int[Array, "..."] | int) -> Int[Array, "..."] | int:
    """The most steps of a draft. It depends on the source alone, so it gives nothing away."""
    return source_length * 3 // 2 + 4


class Asynchronous(Transformer):
    """Trains on an L2R and an R2L stream, one for each decoder, and searches L2R alone."""

    def setup(self) -> None:
        super().setup()
        config = self.config
        self.backward = Stack(config, config.decoder_layers)
        self.backward_bridge = [Project(config.heads) for _ in range(config.decoder_layers)]
        self.draft_bridge = [Project(config.heads) for _ in range(config.decoder_layers)]

    def __call__(self, batch: Batch) -> Readout:
        encoded = self._encode(batch.source, batch.source_segments)
        source = project(self.backward_bridge, encoded, batch.source_segments)
        backward = self._force(self.backward, batch.inputs[:, 1:], batch.segments, [source])
        sources = self._sources(encoded, source, batch.sentences)
        forward = self._force(self.decoder, batch.inputs[:, :1], batch.segments, sources)
        return self.readout(jnp.concatenate([forward, backward], axis=1))

    def start(self, source: Int[Array, "batch source_time"], beam: Beam, steps: int) -> Cache:
        segments = (source != PAD).astype(jnp.int32)
        encoded = self._encode(source, segments)
        backward = project(self.backward_bridge, encoded, segments)
        sources = self._sources(encoded, backward, segments[:, :1])
        return self._empty_cache(sources, jnp.ones((len(source), *beam), int), steps)

    def backward_start(self, source: Source, sentences: Sentences, steps: int) -> Cache:
        return self._empty_cache([source], sentences[:, None], steps)

    def backward_step(
        self, cache: Cache, tokens: Sentences, time: Int[Array, ""]
    ) -> tuple[Readout, Cache]:
        now = Time(jnp.full(len(tokens), time), time)
        x, cache = self._step(self.backward, cache, tokens[:, None], now, None)
        return self.readout(x[:, 0]), cache

    def _sources(self, encoded: States, backward: Source, sentences: Sentences) -> list[Source]:
        """What the forward decoder reads. The draft is made without dropout or gradient."""
        variables, source = jax.lax.stop_gradient((self.variables, backward))
        apply = functools.partial(self.clone(parent=None).apply, variables)
        states, segments = greedy_draft(apply, source, sentences)
        return [
            project(self.bridge, encoded, backward.segments),
            project(self.draft_bridge, states, segments),
        ]


def greedy_draft(
    apply: Callable[..., Any], source: Source, sentences: Sentences
) -> tuple[States, Int[Array, "rows cells"]]:
    """The backward decoder's greedy states, and the segment to which each belongs.

    The sentences that are packed in a row take the place of a beam's slots.
    """
    rows, slots = sentences.shape
    steps = int(draft_limit(source.segments.shape[1]))
    limits = draft_limit(masks.same_sentence(sentences, source.segments)[:, 0].sum(-1))

    def extend(draft: _Draft) -> _Draft:
        readout, cache = apply(draft.cache, draft.tokens, draft.time, method="backward_step")
        tokens = readout.logits().argmax(-1)
        return _Draft(
            time=draft.time + 1,
            cache=cache,
            tokens=tokens,
            writing=draft.writing & (tokens != EOS) & (draft.time + 1 < limits),
            states=draft.states.at[:, draft.time].set(readout.states),
            segments=draft.segments.at[:, draft.time].set(sentences * draft.writing),
        )

    cache = apply(source, sentences, steps, method="backward_start")
    values = cache.layers[0].values
    draft = _Draft(
        time=jnp.int32(0),
        cache=cache,
        tokens=jnp.full((rows, slots), int(R2L), jnp.int32),
        writing=sentences > 0,
        states=jnp.zeros((rows, steps, slots, values.shape[2] * values.shape[4]), values.dtype),
        segments=jnp.zeros((rows, steps, slots), jnp.int32),
    )
    draft = jax.lax.while_loop(lambda draft: draft.writing.any(), extend, draft)

    # Most cells stay unused, and the limits of a row's sentences add up to no more than this.
    segments = draft.segments.reshape(rows, -1)
    used = jnp.argsort(segments == 0)[:, : steps + (slots - 1) * draft_limit(0)]
    states = draft.states.reshape(rows, steps * slots, -1)
    states, segments = masks.follow((states[:, None], segments[:, None]), used[:, None])
    return states, segments[:, 0]
