"""The one training loop. Whatever stops it, it goes on from its last checkpoint."""

import contextlib
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from etils import epath
from flax.core import FrozenDict

from sbnmt_jax.config.schema import TrainConfig
from sbnmt_jax.data.batches import Batches, Layout
from sbnmt_jax.models.interface import Model, declared, initial_params
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runtime.errors import Stopped, UserError, out_of_memory
from sbnmt_jax.runtime.hosts import Hosts
from sbnmt_jax.storage.checkpoints import Background, Checkpoints, from_arrays, to_arrays
from sbnmt_jax.storage.workdir import CHECKPOINTS, SNAPSHOTS
from sbnmt_jax.training.loss import loss_of
from sbnmt_jax.training.monitor import Monitor
from sbnmt_jax.training.objective import objective
from sbnmt_jax.training.optimizer import optimizer, schedule
from sbnmt_jax.training.replicas import replicate, unreplicate
from sbnmt_jax.training.selection import Evaluate, Selection
from sbnmt_jax.training.step import Metrics, Step, TrainState, sharded_step

log = logging.getLogger(__name__)


Extra = FrozenDict[str, Any]  # `config.extra`, in a form that a cache can take as a key.
NO_EXTRA: Extra = FrozenDict()


@dataclass(frozen=True)
class Task:
    model: Model
    batches: Batches
    evaluate: Evaluate  # Higher is better. Every host calls it together.
    initialise: Callable[[Params], Params]  # From random weights to those to start with.
    config: TrainConfig
    seed: int
    extra: Extra = NO_EXTRA
    start: int | None = None  # The step of trained weights that it begins with, which may win.


@functools.lru_cache(maxsize=16)
def compiled_step(model: Model, config: TrainConfig, seed: int, extra: Extra = NO_EXTRA) -> Step:
    """Remembered, so that stages of one shape compile once."""
    terms = objective(model, loss_of(config, extra), config.teacher_forcing, config.frozen)
    return sharded_step(terms, optimizer(config, extra), seed)


def train(task: Task, folder: epath.Path, hosts: Hosts) -> tuple[Params, dict[str, Any]]:
    """Returns the chosen weights, and where they came from."""
    with out_of_memory("Lower train.microbatch_tokens, or set model.remat=true."):
        loop = _Loop(task, folder, hosts)
        with contextlib.closing(loop):
            loop.run()
    params, summary = loop.selection.choose(task.evaluate)
    return params, summary | {"steps": loop.step}


class _Loop:
    def __init__(self, task: Task, folder: epath.Path, hosts: Hosts) -> None:
        self._task, self._hosts, self._name = task, hosts, folder.name
        self._checkpoints, self._background = Checkpoints(folder / CHECKPOINTS), Background()
        self._layout = Layout(
            task.config.microbatch_tokens, jax.local_device_count(), hosts.count, hosts.index
        )
        if len(set(hosts.each(self._resume))) > 1:
            raise UserError(f"The hosts see different checkpoints in {self._checkpoints.folder}.")
        self.selection = Selection(folder, task.config, self.step)
        rate = schedule(task.config, task.extra)
        self._monitor = Monitor(folder, self.step, task.config, rate, hosts.is_leader)

    def run(self) -> None:
        config = self._task.config
        while True:
            # Evaluation follows the checkpoint, so a stop in the middle of it loses no step.
            due = self.step == config.steps or (self.step and self.step % config.eval_every == 0)
            if (due or self.step == self._task.start) and self.step not in self.selection.scores:
                self._evaluate()
            if self.step == config.steps:
                break
            if self.selection.out_of_patience():
                log.info("%s: no better dev score in %d tries.", self._name, config.patience)
                break
            intervals = (config.eval_every, config.checkpoint_every)
            previous = self.step
            stop = self._advance(min(config.steps, *((self.step // n + 1) * n for n in intervals)))
            self._checkpoint(previous)
            if stop:
                raise Stopped
        self._hosts.leader(self._flush, interruptible=False)

    def close(self) -> None:
        """Waits for no other host: after an error here, none might come."""
        self._monitor.close()
        self._flush()

    def _flush(self) -> None:
        self._background.wait()
        self._monitor.take()()

    def _resume(self) -> int:
        task = self._task
        if newest := self._checkpoints.newest():
            like = initial_state.eval_shape(declared(task.model)["params"], task.config, task.extra)
            state = from_arrays(newest[1], like)
            log.info("%s: going on from step %d.", self._name, state.step)
        else:
            params = task.initialise(jax.device_get(initial_params(task.model, task.seed)))
            state = jax.device_get(initial_state(params, task.config, task.extra))
        self._state, self.step = replicate(state), int(state.step)
        return self.step

    def _advance(self, until: int) -> bool:
        """Trains up to a step, or until any host asks to stop. Returns whether one did."""
        task, stop = self._task, False
        step_once = compiled_step(task.model, task.config, task.seed, task.extra)
        waiting: Metrics | None = None
        while self.step < until and not stop:
            vote = np.full(self._layout.local_devices, self._hosts.stop.made)
            batch = task.batches.share(self.step, self._layout)
            self._state, metrics = step_once(self._state, batch, vote)
            # Reading the step before, not this one, keeps the devices busy meanwhile.
            stop = waiting is not None and self._observe(waiting)
            waiting, self.step = metrics, self.step + 1
        return (waiting is not None and self._observe(waiting)) or stop

    def _observe(self, replicated: Metrics) -> bool:
        metrics = unreplicate(replicated)
        self._monitor.observe(self.step, metrics)
        return bool(metrics.stop)

    def _checkpoint(self, previous: int) -> None:
        step = self.step

        def prepare() -> Callable[[], None]:
            arrays, publish = to_arrays(unreplicate(self._state)), self._monitor.take()

            def save() -> None:
                self._checkpoints.save(step, arrays)
                self._checkpoints.keep_only({previous, step})
                publish()

            return save

        self._in_background(CHECKPOINTS, prepare)

    def _in_background(self, kind: str, prepare: Callable[[], Callable[[], None]]) -> None:
        self._hosts.leader(lambda: self._background.start(kind, prepare), interruptible=False)

    def _evaluate(self) -> None:
        params = unreplicate(self._state.params)
        score = self._task.evaluate(params)
        log.info("%s: step %d, dev score %.2f.", self._name, self.step, score)
        self._monitor.record(self.step, "dev/score", score)
        save = self.selection.add(self.step, score, params)
        self._in_background(SNAPSHOTS, lambda: save)


@functools.partial(jax.jit, static_argnums=(1, 2))
def initial_state(params: Params, config: TrainConfig, extra: Extra = NO_EXTRA) -> TrainState:
    return TrainState(jax.numpy.int32(0), params, optimizer(config, extra).init(params))
