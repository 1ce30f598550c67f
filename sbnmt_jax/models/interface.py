"""What training and search ask of a model, written once for every architecture."""

import functools
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from sbnmt_jax.models import masks
from sbnmt_jax.models.architecture import Architecture, Past, PastShape, Source
from sbnmt_jax.models.fusion import Fusion, Interaction
from sbnmt_jax.models.masks import Paths, Slots, View
from sbnmt_jax.models.probes import States, record_states
from sbnmt_jax.ops import weights
from sbnmt_jax.ops.precision import compute_dtype
from sbnmt_jax.ops.products import product
from sbnmt_jax.ops.weights import Params, Table, Transposed, Variables
from sbnmt_jax.symbols import PAD, Beam, Cursor, SpecialIds

Tokens = Int[Array, "batch groups queries"]
Logits = Float[Array, "batch directions slots vocab"]


class Batch(NamedTuple):
    """Rows of packed sentences. Segments number a row's sentences from 1; 0 is unused space.

    The streams of a sentence start in the same column, and the shorter ends in padding.
    """

    source: Int[Array, "rows source_time"]
    source_segments: Int[Array, "rows source_time"]
    inputs: Int[Array, "rows streams time"]
    targets: Int[Array, "rows streams time"]
    segments: Int[Array, "rows time"]
    sentences: Int[Array, "rows most_sentences"]  # The segments in each row, then zeros.
    gold: Bool[Array, "rows streams time"]  # A reference's target, and not a model's or padding.


class Readout(NamedTuple):
    """Logits, left as two factors so that a loss need not hold them all at once."""

    states: Float[Array, "*positions width"]
    embedding: Table
    bias: Float[Array, " vocab"] | None = None

    def logits(self) -> Float[Array, "*positions vocab"]:
        table = self.embedding
        rows = table if isinstance(table, Transposed) else Transposed(table)
        logits = product(self.states, rows, jnp.float32)
        return logits if self.bias is None else logits + self.bias


class State(NamedTuple):
    """Of a search. Each array has the batch as its first axis, so that a row can be replaced."""

    source: Any
    past: Past
    paths: Paths


class Model(nn.Module):
    """`__call__` is teacher forcing. `start`, `step` and `reorder` serve the search."""

    architecture: Architecture
    target_vocab: int
    special: SpecialIds  # Of the target's tokenizer.
    source_vocab: int | None = None  # None ties the source's embedding to the target's.
    fusion: Fusion | None = None  # None switches the interaction off.
    fusion_weight: float = 0.1
    future_dropout: float = 0.0
    precision: str = "auto"

    def setup(self) -> None:
        architecture, width = self.architecture, self.architecture.width
        source_width = architecture.encoding.width
        self.embedding = weights.table(self, "embedding", (self.target_vocab, width))
        self.source_embedding = (
            self.embedding
            if self.source_vocab is None
            else weights.table(self, "source_embedding", (self.source_vocab, source_width))
        )
        self.encoder, self.bridge = architecture.encoder(), architecture.bridges()
        self.decoder = architecture.decoder(
            None
            if self.fusion is None
            else Interaction(self.fusion, self.fusion_weight, self.future_dropout)
        )
        self.output = architecture.head()

    def encode(
        self, source: Int[Array, "rows source_time"], segments: Int[Array, "rows source_time"]
    ) -> Any:
        states = self._encoded(source, segments)
        return Source([bridge(states) for bridge in self.bridge] or states, segments)

    def decode(
        self, tokens: Tokens, view: View, source: Any, past: Past | None = None
    ) -> tuple[States, Past]:
        return self.decoder(self._words(tokens, "target_words"), view, source, past)

    def head(self, states: Float[Array, "*positions width"]) -> Readout:
        return (self.output or Readout)(states, self.embedding)

    def __call__(self, batch: Batch) -> Readout:
        source = self.encode(batch.source, batch.source_segments)
        view = masks.teacher_forced(batch.inputs, batch.segments)
        return self.head(self.decode(batch.inputs, view, source)[0])

    def start(self, source: Int[Array, "batch source_time"], beam: Beam, steps: int) -> State:
        """The state from which each sentence's hypotheses can take `steps` steps."""
        encoded = self.encode(source, (source != PAD).astype(jnp.int32))
        return self._first_state(encoded, beam, steps)

    def step(
        self, state: State, tokens: Slots, cursor: Cursor, partners: Slots | None
    ) -> tuple[Logits, State]:
        """Feeds each hypothesis a token. A partner is a slot of the other direction."""
        view = masks.searching(state.paths, cursor, partners)
        states, past = self.decode(tokens, view, state.source, state.past)
        return self.head(states).logits(), State(state.source, past, view.own)

    def reorder(self, state: State, parents: Slots) -> State:
        """Makes each slot continue the hypothesis that was in its parent's slot."""
        carry, paths = masks.follow((state.past.carry, state.paths), parents)
        return State(state.source, state.past._replace(carry=carry), paths)

    def _encoded(
        self, source: Int[Array, "rows source_time"], segments: Int[Array, "rows source_time"]
    ) -> Any:
        words = self.architecture.encoding.embed(self.source_embedding, source[:, None])
        words = self._recorded(words, "source_words")
        return self.encoder(words, masks.encoding(segments))

    def _words(self, tokens: Tokens, name: str) -> States:
        return self._recorded(self.architecture.embed(self.embedding, tokens), name)

    def _recorded(self, words: States, name: str) -> States:
        return record_states(self, name, words.astype(compute_dtype(self.precision)))

    def _first_state(self, source: Source, beam: Beam, steps: int) -> State:
        batch, interacts = len(source.segments), self.fusion is not None and beam.directions == 2
        shape = PastShape(batch, beam, steps, compute_dtype(self.precision), interacts)
        past = self.architecture.empty_past(shape, source)
        return State(source, past, masks.no_paths(batch, beam, steps))


def teacher_force(
    model: Model, params: Params, batch: Batch, dropout: PRNGKeyArray | None = None
) -> Readout:
    rngs = None if dropout is None else {"dropout": dropout}
    return cast(Readout, model.apply({"params": params}, batch, rngs=rngs))


def initial_params(model: Model, seed: int) -> Params:
    return _initialised(model.clone(precision="float32"), seed)["params"]


def declared(model: Model) -> Variables:
    """The shape of each weight, under "params", and which of them can be quantised."""
    return _declared(model.clone(precision="float32"))


@functools.lru_cache(maxsize=16)
def _declared(model: Model) -> Variables:
    return _initialised.eval_shape(model, 0)


@functools.partial(jax.jit, static_argnums=0)
def _initialised(model: Model, seed: Int[Array, ""]) -> Variables:
    """No weight depends on the batch, so the smallest will do, and a model is traced once."""
    one, two = jnp.ones((1, 1), jnp.int32), jnp.ones((1, 2, 1), jnp.int32)
    batch = Batch._make([one, one, two, two, one, one, two.astype(bool)])
    return cast(Variables, model.init(jax.random.key(seed), batch))
