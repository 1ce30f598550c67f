"""The batch of any step, computed from the seed and the step alone."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import Rows
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.models.interface import Batch
from sbnmt_jax.symbols import PAD, R2L, shares

Indices = Int[np.ndarray, " n"]
NO_ROW = -1


class Layout(NamedTuple):
    """The machines that share a batch. It decides who gets which rows, never what they hold."""

    microbatch_tokens: int
    local_devices: int = 1
    hosts: int = 1
    host: int = 0


class Batches:
    """Each epoch visits every packed row once, in an order of its own."""

    def __init__(self, examples: Examples, rows: Rows, batch_tokens: int, seed: int) -> None:
        self._examples, self._rows, self._seed = examples, rows, seed
        self.rows_per_epoch = len(rows.starts) - 1
        self.rows_per_step = -(-batch_tokens // int(rows.size[1]))

    def share(self, step: int, layout: Layout) -> Batch:
        """One host's rows, as `[local_devices, microbatches, rows, ...]`, evened out by padding."""
        per_device = -(-self.rows_per_step // (layout.hosts * layout.local_devices))
        at_once = max(1, -(-layout.microbatch_tokens // int(self._rows.size[1])))
        microbatches = -(-per_device // at_once)
        shape = (layout.local_devices, microbatches, -(-per_device // microbatches))

        rows = np.full(layout.hosts * np.prod(shape), NO_ROW)
        rows[: self.rows_per_step] = self._rows_of(step)
        batch = assemble(self._examples, self._rows, rows.reshape(layout.hosts, -1)[layout.host])
        return Batch._make(x.reshape(shape + x.shape[1:]) for x in batch)

    def _rows_of(self, step: int) -> Indices:
        visits = step * self.rows_per_step + np.arange(self.rows_per_step)
        epochs, places = np.divmod(visits, self.rows_per_epoch)
        return np.concatenate(
            [
                _epoch_order(self._seed, epoch, self.rows_per_epoch)[places[epochs == epoch]]
                for epoch in range(epochs[0], epochs[-1] + 1)
            ]
        )


def assemble(examples: Examples, packed: Rows, rows: Indices) -> Batch:
    """The arrays of the given rows. `NO_ROW` gives one of padding."""
    members, starts, size = packed
    counts = np.where(rows == NO_ROW, 0, starts[rows + 1] - starts[rows])
    variant, sentence = examples.locate(members[_ranges(starts[rows], counts)])
    row = np.repeat(np.arange(len(rows)), counts)
    segment = _ranges(np.ones_like(counts), counts)

    source = np.full((len(rows), size[0]), PAD, np.int32)
    source_segments, column = _lay_out(_words(examples.source, sentence) + 1, row, segment, source)
    source_ids, target_ids = examples.special
    _copy(examples.source, sentence, source, row * size[0] + column, source_ids.eos)

    streams = len(examples.directions)
    targets = np.full((len(rows), streams, size[1]), PAD, np.int32)
    spans = np.zeros_like(sentence)
    for i, stores in enumerate(examples.variants):
        longest = np.max([_words(store, sentence[variant == i]) for store in stores], 0)
        spans[variant == i] = examples.last_column(longest) + 1
    segments, column = _lay_out(spans, row, segment, targets[:, 0])
    for i, stores in enumerate(examples.variants):
        chosen = variant == i
        for stream, (store, direction) in enumerate(zip(stores, examples.directions, strict=True)):
            at = (row[chosen] * streams + stream) * size[1] + column[chosen]
            form = {"reverse": direction == R2L, "half": examples.halves}
            _copy(store, sentence[chosen], targets, at, target_ids.eos, **form)

    inputs = np.roll(targets, 1, axis=-1)
    inputs[row, :, column] = list(map(target_ids.start, examples.directions))
    gold = targets != PAD
    inputs[~gold] = PAD
    for i, stream in examples.pseudo:
        at = (row * streams + stream) * size[1] + column
        gold.ravel()[_ranges(at[variant == i], spans[variant == i])] = False
    if not examples.learns_pseudo:
        targets[~gold] = PAD
    numbers = np.arange(1, size[2] + 1, dtype=np.int32)
    sentences = numbers * (numbers <= counts[:, None])
    return Batch._make([source, source_segments, inputs, targets, segments, sentences, gold])


@functools.lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, rows: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(rows)


def _ranges(starts: Indices, lengths: Indices, stride: int = 1) -> Indices:
    """`range(start, start + stride * length, stride)` for each pair, end to end."""
    before = np.cumsum(lengths) - lengths
    steps = np.arange(0, stride * lengths.sum(), stride)
    return np.repeat(starts - stride * before, lengths) + steps


def _words(store: Sentences, sentences: Indices) -> Indices:
    return store.offsets[sentences + 1] - store.offsets[sentences]


def _lay_out(
    spans: Indices, row: Indices, segment: Indices, like: Int[np.ndarray, "rows time"]
) -> tuple[Int[np.ndarray, "rows time"], Indices]:
    """Puts each row's examples side by side. Returns the segment ids and each first column."""
    before = np.cumsum(spans) - spans
    column = before - before[np.arange(len(spans)) - (segment - 1)]
    segments = np.zeros(like.shape, np.int32)
    segments.ravel()[_ranges(row * like.shape[1] + column, spans)] = np.repeat(segment, spans)
    return segments, column


def _copy(
    store: Sentences,
    sentences: Indices,
    out: np.ndarray,
    at: Indices,
    eos: int,
    reverse: bool = False,
    half: bool = False,
) -> None:
    """Writes each sentence that is not empty, and an EOS, from its flat index in `out`."""
    first, end = store.offsets[sentences], store.offsets[sentences + 1]
    lengths = end - first
    forward, backward = shares(lengths) if half else (lengths, lengths)
    out.ravel()[(at + backward)[lengths > 0]] = eos  # A middle word takes the place of L2R's.
    lengths = backward if reverse else forward
    read = _ranges(end - 1, lengths, -1) if reverse else _ranges(first, lengths)
    out.ravel()[_ranges(at, lengths)] = store.tokens[read]
