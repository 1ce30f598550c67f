"""Carries out a recipe: checks everything first, then runs the stages that are not finished."""

import contextlib
import dataclasses
import logging
import tempfile
import time
from collections.abc import Collection, Sequence
from typing import Any

import jax
from etils import epath

from sbnmt_jax import metrics
from sbnmt_jax.config import Config
from sbnmt_jax.config.functions import function_of
from sbnmt_jax.runs import binding, continuing, inputs, lock, plan, prepare, recipes, starting
from sbnmt_jax.runs.score import Score
from sbnmt_jax.runs.stage import ModelStage, Run, Stage, fingerprint, in_order, inputs_of
from sbnmt_jax.runs.train import Train
from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.compilation import cache_compilations
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.runtime.hosts import Hosts
from sbnmt_jax.storage import workdir as stored

log = logging.getLogger(__name__)

Folders = Sequence[epath.PathLike]

_PREPARATION = in_order([prepare.GOLD])


def train(
    config: Config,
    workdir: epath.PathLike,
    reuse: Folders = (),
    chosen: Collection[str] | None = None,
) -> dict[str, Any]:
    """Runs `config.recipe` to its end, and returns what `results.json` holds.

    `init_from` changes none of the `chosen` settings: by default, those that are not at theirs.
    """
    folder, hosts = files.locate(workdir), Hosts()
    config = starting.inherited(config, chosen, folder)
    models = _models(config)
    cache_compilations()

    with hosts.listening(), contextlib.ExitStack() as stack:
        hosts.leader(lambda: stack.enter_context(lock.held(folder, hosts.stop.make)))
        inputs.check_hosts_agree(hosts, config, folder)
        if not (reuse or config.continue_from or hosts.leader((folder / stored.RUN).exists)):
            hosts.leader(lambda: _check_models_fit(config, folder, models))
        run, stages, others = _opened(config, folder, hosts, models, reuse)
        hosts.leader(lambda: _describe(run, stages, models, others))
        devices = f"{jax.device_count()} {jax.default_backend()}"
        log.info("Using %s device(s) on %d host(s).", devices, hosts.count)
        for stage in _PREPARATION:
            _complete(stage, run, others)
        hosts.leader(lambda: _before_training(run, models, others))
        for stage in stages[len(_PREPARATION) :]:
            _complete(stage, run, others)
        return hosts.leader(lambda: _write_results(run, models))


def dry_run(
    config: Config,
    workdir: epath.PathLike,
    reuse: Folders = (),
    chosen: Collection[str] | None = None,
) -> str:
    """A look at the data, and what `train` would do. It writes nothing to the workdir."""
    folder = files.locate(workdir)
    config = starting.inherited(config, chosen, folder)
    models = _models(config)
    alone = plan.peak([plan.disk(model, config, plan.Sizes.before(config)) for model in models])
    log.info("Without the data, the models need %s at their peak.", plan.in_words(alone))
    run, stages, others = _opened(config, folder, Hosts(), models, reuse)
    states = plan.states_of(stages, run, others)
    with tempfile.TemporaryDirectory(dir=files.cache_folder("dry_runs")) as scratch:
        trial = dataclasses.replace(run, workdir=epath.Path(scratch))
        for stage in _PREPARATION:
            _complete(stage, trial, [folder, *others])
        (notes, warnings), sizes = prepare.look_at(trial), plan.Sizes.of(trial)
        table = plan.table(states, run.config, sizes, plan.epoch_tokens(trial))
    warnings += filter(None, [plan.shortage(folder, states, run.config, sizes)])
    return "\n".join([*notes, "", table, *(f"Warning: {warning}" for warning in warnings)])


def _models(config: Config) -> list[ModelStage]:
    models = function_of("recipe", config.recipe, vars(recipes), config.extra)(config)
    if not (models and isinstance(models, list) and all(isinstance(m, ModelStage) for m in models)):
        raise UserError(f"A recipe must return a list of stages such as Train, not {models!r:.80}.")
    stages = in_order([*models])
    trained = [stage.folder for stage in stages if isinstance(stage, Train)]
    for name in config.stages.keys() - trained:
        raise UserError(
            f"stages.{name} is not trained by this recipe. It has {', '.join(trained)}."
        )
    for stage in stages:
        stage.check(config)
    return models


def _opened(
    config: Config, folder: epath.Path, hosts: Hosts, models: list[ModelStage], reuse: Folders
) -> tuple[Run, list[Stage], list[epath.Path]]:
    """The run, its stages, and the runs to copy from. Whatever can be refused, is."""
    before = hosts.leader(lambda: stored.read_or_begin(folder))
    for key, value in before["fixed"].items():
        if vars(config)[key] != value:
            log.info("This run keeps %s=%s. To change it, --reuse it in a new one.", key, value)
    continue_from = config.continue_from or before["paths"].get("continue_from", "")
    config = dataclasses.replace(config, continue_from=continue_from, **before["fixed"])
    others = [files.locate(other) for other in reuse]
    hosts.leader(lambda: [stored.read_run(other)["format"] for other in others])

    digests = hosts.leader(lambda: inputs.file_digests(config))
    corpus = inputs.corpus(hosts, config, before["format"])
    run = Run(config, folder, hosts, corpus, digests, before["is_current"])
    scores = [Score(model, split, config.tune) for model in models for split in corpus.test_names]
    stages = in_order([prepare.GOLD, *scores])
    run = dataclasses.replace(run, origins=hosts.leader(lambda: continuing.origins(run, stages)))
    hosts.leader(lambda: binding.check(run, stages))
    return run, stages, [files.locate(continue_from), *others] if continue_from else others


def _describe(
    run: Run, stages: list[Stage], models: list[ModelStage], others: list[epath.Path]
) -> None:
    before = stored.read_or_begin(run.workdir)
    for stage in stages:  # One that was stored without its inputs is bound to them from here on.
        path = run.workdir / stage.folder / stored.INPUTS
        if binding.is_bound(stage, run.workdir) and not path.exists():
            files.write_json(path, inputs_of(stage, run.workdir))
    if not run.is_current:
        log.info("This run keeps the scores that it has. To score it anew, --reuse it.")
    if not all(binding.is_finished(stage, run.workdir) for stage in stages):
        (run.workdir / stored.RESULTS).unlink(missing_ok=True)
    description = {
        "format": before["format"],
        "models": [model.folder for model in models],
        "config": dataclasses.asdict(run.config),
        "final": {model.folder: model.final(run) for model in models},
        "paths": inputs.located(run.config),
        "reuse": list(map(str, others)),
        "origins": run.origins,
    }
    files.write_json(run.workdir / stored.RUN, description)


def _check_models_fit(config: Config, folder: epath.Path, models: list[ModelStage]) -> None:
    """They are most of a run's disk, and are checked before hours go into the data."""
    sizes, states = plan.Sizes.before(config), dict.fromkeys(in_order([*models]), "")
    if said := plan.shortage(folder, states, config, sizes):
        raise UserError(said)


def _before_training(run: Run, models: list[ModelStage], others: list[epath.Path]) -> None:
    if not any(binding.is_bound(model, run.workdir) for model in models):
        notes, warnings = prepare.look_at(run)
        log.info("%s", "\n".join(notes))
        for warning in warnings:
            log.warning("Warning: %s", warning)
    states = plan.states_of(in_order([*models]), run, others)
    if said := plan.shortage(run.workdir, states, run.config, plan.Sizes.of(run)):
        raise UserError(said)


def _complete(stage: Stage, run: Run, others: list[epath.Path]) -> None:
    folder = run.workdir / stage.folder

    def is_finished() -> bool:
        made_from = inputs_of(stage, run.workdir)
        if binding.is_bound(stage, run.workdir) and is_current(made_from):
            if binding.is_finished(stage, run.workdir):
                log.info("%s: already finished.", stage.folder)
                return True
            files.remove_partial(folder)
            return False
        stored.begin(folder, fingerprint(stage, run), made_from)
        for other in binding.copyable(stage, run, others):
            if not binding.changed_inputs(stage, other, made_from):
                stored.copy_stage(other / stage.folder, folder)
                return True
        return False

    def is_current(made_from: stored.Inputs) -> bool:
        if not (changed := binding.changed_inputs(stage, run.workdir, made_from)):
            return True
        found = [f"{name} is no longer what it was made from" for name in changed]
        if not stage.is_cheap:
            remedy = f"Delete {folder} to have it made again, or give a new --workdir."
            raise binding.refusal(f"The stage {stage.folder}", run.workdir, found, remedy)
        log.info("%s: made again, since %s.", stage.folder, found[0])
        files.remove(run.workdir / stored.RESULTS)
        return False

    was_finished = run.hosts.leader(is_finished)
    if not was_finished:
        started = time.monotonic()
        summary = stage.run(run, folder)
        run.hosts.leader(lambda: files.write_json(folder / stored.DONE, summary))
        log.info("%s: finished in %.0f s.", stage.folder, time.monotonic() - started)
    if run.is_current or not was_finished:  # A kill may have come just before this.
        run.hosts.leader(lambda: stage.tidy(folder))


def _write_results(run: Run, models: list[ModelStage]) -> dict[str, Any]:
    def summary(stage: Stage) -> dict[str, Any]:
        return files.read_json(run.workdir / stage.folder / stored.DONE)

    splits, metric = run.corpus.test_names, metrics.main_metric(run.config.data)
    tune = run.config.tune
    scores = {m.folder: {split: summary(Score(m, split, tune)) for split in splits} for m in models}
    for name, by_split in scores.items():
        figures = ", ".join(f"{split} {score[metric]:.2f}" for split, score in by_split.items())
        log.info("%s, %s: %s", name, metric, figures)
    final = models[-1].folder
    log.info("sacreBLEU signature: %s", scores[final][splits[-1]]["signature"])
    stages = {model.folder: summary(model) | scores[model.folder] for model in models}
    for model in models if tune else ():
        stages[model.folder] |= stored.tuned(run.workdir, model.folder)
    results = scores[final] | {"model": final, "stages": stages}
    files.write_json(run.workdir / stored.RESULTS, results)
    return results
