"""Carries out a recipe: checks everything first, then runs the stages that are not finished."""

import contextlib
import dataclasses
import hashlib
import logging
import time
import uuid
from collections.abc import Sequence
from typing import Any

import jax
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict

from sbnmt_jax import files, loading, metrics
from sbnmt_jax.config import Config, flatten
from sbnmt_jax.config.schema import FILES
from sbnmt_jax.data import sources
from sbnmt_jax.data.corpus import Corpus, Split, survey
from sbnmt_jax.devices import cache_compilations
from sbnmt_jax.errors import UserError
from sbnmt_jax.hosts import Hosts
from sbnmt_jax.runs import lock, recipes
from sbnmt_jax.runs import workdir as stored
from sbnmt_jax.runs.derived import Score
from sbnmt_jax.runs.stage import ModelStage, Run, Stage, fingerprint, in_order

log = logging.getLogger(__name__)

SHARING_SECONDS = 10  # How long a network file system may take to show a new file.
_SHAPE = ("architecture", "width", "encoder_layers", "decoder_layers")
_TRANSFORMER_SHAPE, _RECURRENT_SHAPE = (
    ("ffn_width", "heads", "norm"),
    ("attention", "bidirectional"),
)


def train(
    config: Config, workdir: epath.PathLike, reuse: Sequence[epath.PathLike] = ()
) -> dict[str, Any]:
    """Runs `config.recipe` to its end, and returns what `results.json` holds."""
    folder, hosts = files.locate(workdir), Hosts()
    models: list[ModelStage] = getattr(recipes, config.recipe)(config)
    for stage in in_order([*models]):
        stage.check(config)
    others = [files.locate(other) for other in reuse]
    cache_compilations()

    with hosts.stop.listening(), contextlib.ExitStack() as stack:
        hosts.leader(lambda: stack.enter_context(lock.held(folder, hosts.stop.make)))
        _check_hosts_agree(hosts, config, folder)
        digests = hosts.leader(lambda: _file_digests(config))
        run = Run(config, folder, hosts, _corpus(hosts, config), digests)
        stages = in_order([Score(m, split) for m in models for split in run.corpus.test_names])
        hosts.leader(lambda: _open_workdir(run, stages, models, others))
        log.info(
            "Using %d %s device(s) on %d host(s).",
            jax.device_count(),
            jax.default_backend(),
            hosts.count,
        )
        for stage in stages:
            _complete(stage, run, others)
        return hosts.leader(lambda: _write_results(run, models))


def _check_hosts_agree(hosts: Hosts, config: Config, workdir: epath.Path) -> None:
    if hosts.count == 1:
        return
    first, *others = hosts.each(lambda: flatten(config))
    if differing := {key for other in others for key in first if other[key] != first[key]}:
        raise UserError(f"The hosts were given different values of {', '.join(sorted(differing))}.")

    def leave_token() -> str:
        files.write(workdir / ".hosts", (token := uuid.uuid4().hex).encode())
        return token

    def find_token(token: str) -> None:
        for _ in range(SHARING_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                if (workdir / ".hosts").read_text() == token:
                    return
            time.sleep(1)
        raise UserError(
            f"The workdir {workdir} is not shared with host 0. Give all hosts one gs:// or "
            "network folder as --workdir."
        )

    token = hosts.leader(leave_token)
    hosts.each(lambda: find_token(token))


def _corpus(hosts: Hosts, config: Config) -> Corpus:
    splits = hosts.leader(lambda: survey(sources.text_folder(config.data), config.data))
    corpus = Corpus({name: Split(*split) for name, split in splits.items()}, config.data.encoding)
    if corpus.held_out:
        log.info("There is no dev split: %d training pairs are held out.", len(corpus.held_out))
    return corpus


def _file_digests(config: Config) -> dict[str, str]:
    flat = flatten(config)
    keys = [key for key in FILES if flat[key]]
    digests = {key: files.digest(files.locate(flat[key]))[:16] for key in keys}
    if config.init_from:
        blueprint, params = loading.open_model(config.init_from)
        theirs = flatten(blueprint.config)
        if blueprint.system == "rerank":
            raise UserError("init_from is a reranker. Export its l2r or r2l stage, and give that.")
        transformer = blueprint.config.model.architecture == "transformer"
        names = _SHAPE + (_TRANSFORMER_SHAPE if transformer else _RECURRENT_SHAPE)
        shape = [*(f"model.{name}" for name in names), "vocab.shared"]
        if needed := [f"--config.{key}={theirs[key]}" for key in shape if theirs[key] != flat[key]]:
            raise UserError(f"init_from is a model of another shape. Add {' '.join(needed)}")
        content = [safetensors.numpy.save(flatten_dict(params, sep="."))]
        content += [tokenizer.model for tokenizer in blueprint.vocabulary]
        digests["init_from"] = hashlib.sha256(b"".join(content)).hexdigest()[:16]
    return digests


def _is_bound(stage: Stage, folder: epath.Path) -> bool:
    """A stage that has stored no work may start again with other settings."""
    return (folder / stored.DONE).exists() or stage.has_progress(folder)


def _open_workdir(
    run: Run, stages: list[Stage], models: list[ModelStage], reuse: list[epath.Path]
) -> None:
    stored.check_usable(run.workdir, [stage.folder for stage in stages])
    for other in reuse:
        stored.read_run(other)
    for stage in stages:
        if _is_bound(stage, run.workdir / stage.folder):
            stored.check_unchanged(run.workdir / stage.folder, fingerprint(stage, run))
    if not all((run.workdir / stage.folder / stored.DONE).exists() for stage in stages):
        (run.workdir / stored.RESULTS).unlink(missing_ok=True)
    description = {
        "format": stored.FORMAT,
        "models": [model.folder for model in models],
        "config": dataclasses.asdict(run.config),
    }
    files.write_json(run.workdir / stored.RUN, description)


def _complete(stage: Stage, run: Run, reuse: list[epath.Path]) -> None:
    folder = run.workdir / stage.folder

    def is_finished() -> bool:
        if (folder / stored.DONE).exists():
            log.info("%s: already finished.", stage.folder)
            return True
        if stage.has_progress(folder):
            files.remove_partial(folder)
            return False
        files.remove(folder)
        wanted = fingerprint(stage, run)
        files.write_json(folder / stored.FINGERPRINT, wanted)
        return any(stored.reuse(other / stage.folder, folder, wanted) for other in reuse)

    if not run.hosts.leader(is_finished):
        started = time.monotonic()
        facts = stage.run(run, folder)
        run.hosts.leader(lambda: files.write_json(folder / stored.DONE, facts))
        log.info("%s: finished in %.0f s.", stage.folder, time.monotonic() - started)


def _write_results(run: Run, models: list[ModelStage]) -> dict[str, Any]:
    def facts(stage: Stage) -> dict[str, Any]:
        return files.read_json(run.workdir / stage.folder / stored.DONE)

    splits, metric = run.corpus.test_names, metrics.main_metric(run.config.data)
    scores = {m.folder: {split: facts(Score(m, split)) for split in splits} for m in models}
    for name, by_split in scores.items():
        figures = ", ".join(f"{split} {score[metric]:.2f}" for split, score in by_split.items())
        log.info("%s, %s: %s", name, metric, figures)
    final = models[-1].folder
    log.info("sacreBLEU signature: %s", scores[final][splits[-1]]["signature"])
    stages = {model.folder: facts(model) | scores[model.folder] for model in models}
    results = scores[final] | {"model": final, "stages": stages}
    files.write_json(run.workdir / stored.RESULTS, results)
    return results
