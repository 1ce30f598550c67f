"""ABD-NMT: a backward decoder drafts greedily, and the forward decoder then reads its states."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sbnmt_jax.models import masks
from sbnmt_jax.models.architecture import Past, Source
from sbnmt_jax.models.interface import Batch, Model, Readout, State, Tokens
from sbnmt_jax.models.masks import View
from sbnmt_jax.models.probes import States
from sbnmt_jax.ops.precision import compute_dtype
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.symbols import PAD, Beam, Cursor

Sentences = Int[Array, "rows sentences"]  # A number for each sentence of a packed row.


class Drafted(NamedTuple):
    """What the forward decoder reads."""

    source: Source
    draft: Source


class _Draft(NamedTuple):
    time: Int[Array, ""]
    state: State
    tokens: Sentences
    writing: Bool[Array, "rows sentences"]
    states: Float[Array, "rows steps sentences width"]
    segments: Int[Array, "rows steps sentences"]


def draft_limit(source_length: Int[Array, "*shape"] | int) -> Int[Array, "*shape"] | int:
    """The most steps of a draft. It depends on the source alone, so it gives nothing away."""
    return source_length * 3 // 2 + 4


class Asynchronous(Model):
    """Trains on an L2R and an R2L stream, one for each decoder, and searches L2R alone."""

    def setup(self) -> None:
        super().setup()
        self.backward = self.architecture.decoder(None)
        self.backward_bridge = self.architecture.bridges()
        self.draft_bridge = self.architecture.bridges()

    def __call__(self, batch: Batch) -> Readout:
        encoded = self._encoded(batch.source, batch.source_segments)
        source = Source([bridge(encoded) for bridge in self.backward_bridge], batch.source_segments)
        ahead, behind = batch.inputs[:, :1], batch.inputs[:, 1:]
        words = self._words(behind, "backward_words")
        backward, _ = self.backward(
            words, masks.teacher_forced(behind, batch.segments), source, None
        )
        if self.is_initializing():
            self.head(backward)  # The draft needs the output layer's weights.
        drafted = self._drafted(encoded, source, batch.sentences)
        forward, _ = self.decode(ahead, masks.teacher_forced(ahead, batch.segments), drafted)
        return self.head(jnp.concatenate([forward, backward], axis=1))

    def encode(
        self, source: Int[Array, "rows source_time"], segments: Int[Array, "rows source_time"]
    ) -> Drafted:
        """Of rows that hold one sentence each."""
        encoded = self._encoded(source, segments)
        backward = Source([bridge(encoded) for bridge in self.backward_bridge], segments)
        return self._drafted(encoded, backward, segments[:, :1])

    def decode(
        self, tokens: Tokens, view: View, source: Drafted, past: Past | None = None
    ) -> tuple[States, Past]:
        words = self._words(tokens, "target_words")
        return self.decoder(words, view, source.source, past, draft=source.draft)

    def start(self, source: Int[Array, "batch source_time"], beam: Beam, steps: int) -> State:
        drafted = self.encode(source, (source != PAD).astype(jnp.int32))
        return self._first_state(drafted.source, beam, steps)._replace(source=drafted)

    def draft_step(
        self, state: State, tokens: Sentences, sentences: Sentences, time: Int[Array, ""]
    ) -> tuple[States, Sentences, State]:
        """The backward decoder's states, and its likeliest next tokens."""
        view = masks.searching(state.paths, Cursor(jnp.full(len(tokens), time), time), None)
        words = self._words(tokens[:, None], "draft_words")
        x, past = self.backward(words, view._replace(segments=sentences), state.source, state.past)
        return x, self.head(x[:, 0]).logits().argmax(-1), State(state.source, past, view.own)

    def _drafted(self, encoded: States, backward: Source, sentences: Sentences) -> Drafted:
        """The draft is made without dropout or gradient."""
        params, source = jax.lax.stop_gradient((dict(self.variables["params"]), backward))
        states, segments = self._draft(params, source, sentences)
        return Drafted(
            Source([bridge(encoded) for bridge in self.bridge], backward.segments),
            Source([bridge(states) for bridge in self.draft_bridge], segments),
        )

    def _draft(
        self, params: Params, source: Source, sentences: Sentences
    ) -> tuple[States, Int[Array, "rows draft_time"]]:
        """The backward decoder's greedy states, and the segment to which each belongs.

        The sentences that are packed in a row take the place of a beam's slots.
        """
        rows, slots = sentences.shape
        steps = int(draft_limit(source.segments.shape[1]))
        limits = draft_limit(masks.same_sentence(sentences, source.segments)[:, 0].sum(-1))
        step = functools.partial(self.clone(parent=None).apply, {"params": params})

        def extend(draft: _Draft) -> _Draft:
            stepped: Any = step(
                draft.state, draft.tokens, sentences, draft.time, method="draft_step"
            )
            states, tokens, state = stepped
            return _Draft(
                time=draft.time + 1,
                state=state,
                tokens=tokens,
                writing=draft.writing & (tokens != self.special.eos) & (draft.time + 1 < limits),
                states=draft.states.at[:, draft.time].set(states[:, 0]),
                segments=draft.segments.at[:, draft.time].set(sentences * draft.writing),
            )

        shape = (rows, steps, slots)
        draft = _Draft(
            time=jnp.int32(0),
            state=self._first_state(source, Beam(1, slots), steps),
            tokens=jnp.full((rows, slots), self.special.r2l, jnp.int32),
            writing=sentences > 0,
            states=jnp.zeros((*shape, self.architecture.width), compute_dtype(self.precision)),
            segments=jnp.zeros(shape, jnp.int32),
        )
        draft = jax.lax.while_loop(lambda draft: draft.writing.any(), extend, draft)

        # Most places stay unused, and the limits of a row's sentences add up to no more than this.
        segments = draft.segments.reshape(rows, 1, -1)
        used = jnp.argsort(segments == 0)[..., : steps + (slots - 1) * draft_limit(0)]
        states = draft.states.reshape(rows, 1, steps * slots, -1)
        states, segments = masks.follow((states, segments), used)
        return states, segments[:, 0]
