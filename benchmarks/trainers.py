"""The contestants of `train.py`. PyTorch is imported only in its own processes."""

import functools
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

from benchmarks.race import Work, peak_megabytes, seconds_of
from benchmarks.synthetic import FIRST_WORD, SPECIAL, module, random_batch
from sbnmt_jax import config as configs
from sbnmt_jax.config.schema import TrainConfig
from sbnmt_jax.data import packing
from sbnmt_jax.data.batches import Batches, Layout
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.models.interface import Batch, Model, initial_params
from sbnmt_jax.runtime import cpu, files
from sbnmt_jax.runtime.hosts import Hosts
from sbnmt_jax.symbols import L2R, R2L
from sbnmt_jax.training import loop
from sbnmt_jax.training.replicas import replicate

LENGTH = 64


class Shape(NamedTuple):
    config: str
    vocab: int
    tokens: int  # In a step.
    steps: int  # In a repeat.
    flags: Sequence[str] = ()


def stepping(model: Model, config: TrainConfig, batches: list[Batch]) -> Work:
    """The compiled step on batches that are ready, and nothing else."""
    state = replicate(jax.device_get(loop.initial_state(initial_params(model, 0), config)))
    step, votes = loop.compiled_step(model, config, 0), np.zeros(jax.local_device_count(), bool)

    def work() -> None:
        nonlocal state
        for batch in batches:
            state, _ = step(state, batch, votes)
        jax.block_until_ready(state)

    return work


def ours(shape: Shape, streams: int, dtype: str, devices: int) -> tuple[Work, int]:
    cpu.keep_memory()
    cpu.split(devices)
    if jax.local_device_count() != devices:
        raise SystemExit("PyTorch gets one GPU. Set CUDA_VISIBLE_DEVICES=0.")
    config = configs.with_flags(shape.config, [*shape.flags, f"--config.model.dtype={dtype}"])
    model = module(config, shape.vocab, streams)
    rows = max(1, shape.tokens // LENGTH // devices)
    batch = random_batch((devices, 1, rows), streams, LENGTH, shape.vocab)
    return stepping(model, config.train, [batch] * shape.steps), batch.source.size * shape.steps


def theirs(shape: Shape, mode: str, dtype: str) -> tuple[Work, int]:
    from benchmarks import marian

    config = configs.with_flags(shape.config, shape.flags)
    step = marian.train_step(config.model, config.train, shape.vocab, mode, dtype)
    batch = random_batch((shape.tokens // LENGTH,), 1, LENGTH, shape.vocab)
    tokens = [
        np.asarray(x).reshape(-1, LENGTH) for x in (batch.source, batch.inputs, batch.targets)
    ]
    # As on our side, the loss is fetched only after the last step.
    return lambda: float(
        [step(*tokens) for _ in range(shape.steps)][-1]
    ), shape.tokens * shape.steps


def random_task(name: str, steps: int, streams: int, flags: Sequence[str] = ()) -> loop.Task:
    """A config's model and settings, on random sentences of up to `data.max_length` tokens."""
    config = configs.with_flags(
        name, [*flags, *(f"--config.train.{k}={steps}" for k in ("steps", "eval_every"))]
    )
    rng, longest = np.random.default_rng(0), config.data.max_length
    lengths = rng.gamma(3, longest / 13, 50_000) * rng.uniform(0.9, 1.1, (1 + streams, 50_000))
    source, *targets = (
        Sentences.of([rng.integers(FIRST_WORD, config.vocab.size, n).tolist() for n in side])
        for side in lengths.clip(1, longest).astype(int)
    )
    examples = Examples(source, [targets], (L2R, R2L)[:streams], SPECIAL)
    rows = packing.pack(*examples.lengths(), rng)
    batches = Batches(examples, rows, config.train.batch_tokens, 0)
    model = module(config, config.vocab.size, streams)
    return loop.Task(model, batches, lambda _: 0.0, lambda params: params, config.train, 0)


def train(task: loop.Task) -> None:
    with tempfile.TemporaryDirectory() as folder:
        loop.train(task, files.locate(folder), Hosts())


def loop_share(name: str, steps: int) -> float:
    """The loop's speed over the step's: with batching, logging, a checkpoint and a snapshot."""
    cpu.keep_memory()
    cpu.split(configs.with_flags(name).train.cpu_devices)
    task = random_task(name, steps, streams=1)
    layout = Layout(task.config.microbatch_tokens, jax.local_device_count())
    ready = [task.batches.share(step, layout) for step in range(steps)]
    stepping(task.model, task.config, ready[:1])()  # Compiles.
    works = stepping(task.model, task.config, ready), functools.partial(train, task)
    turns = np.array([[seconds_of(work, 0)[0] for work in works] for _ in range(2)])
    return float(turns[:, 0].min() / turns[:, 1].min())


def sb_steps(name: str, steps: int, flags: Sequence[str]) -> dict[str, float]:
    """The training loop on a config's SB model, at its full size."""
    task, asked = random_task(name, steps, 2, flags), []
    share = task.batches.share

    def timed(step: int, layout: Layout) -> Batch:
        asked.append(time.perf_counter())
        return share(step, layout)

    with mock.patch.object(task.batches, "share", timed):
        train(task)
    return {
        "seconds_to_start": asked[2] - asked[0],  # The first batch is asked for twice.
        "seconds_a_step": (asked[-1] - asked[3]) / (steps - 3),
        "seconds_to_save": time.perf_counter() - asked[-1],
        "peak_gigabytes": peak_megabytes() * 2**20 / 1e9,
    }
