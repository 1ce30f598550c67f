"""The stage that chooses a model's search settings and precision on dev."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from etils import epath

from sbnmt_jax import metrics
from sbnmt_jax.config import keys
from sbnmt_jax.config.marks import Binds
from sbnmt_jax.config.schema import MAX_ALPHA, Changes
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.reports import bootstrap
from sbnmt_jax.runs.stage import DEV_DATA, ModelStage, Run, Settings, Stage, Summary
from sbnmt_jax.storage import workdir
from sbnmt_jax.storage.blueprint import Blueprint

log = logging.getLogger(__name__)

_STEP = 0.5
_LEVEL = 0.05
_WIDE = 8  # The beam that it tries.
_PERFECT = 100
ENOUGH_FOR_INT8 = 500  # Dev sentences. Fewer could hide a loss.
_HARMLESS = 0.1  # Of BLEU or ROUGE.


class Setting(NamedTuple):
    alpha: float
    rescore: bool
    join: bool
    mbr: bool
    beam_size: int


@dataclass(frozen=True)
class Tune(Stage):
    """Leaves the config's search, unless another does significantly better on dev."""

    model: ModelStage
    is_cheap = True

    @property
    def folder(self) -> str:
        return self.model.folder + workdir.TUNED

    def upstream(self) -> list[Stage]:
        return [self.model]

    def settings(self, run: Run) -> Settings:
        return final_settings(self.model, run) | {DEV_DATA: run.corpus.digest("dev")}

    def run(self, run: Run, folder: epath.Path) -> Summary:
        blueprint = self.model.blueprint(run).changed(**self.model.final(run))
        stored, dev = self.model.weights(run), run.dev_sample()
        params = devices.place(blueprint, stored)
        tried: list[Summary] = []

        def on_dev(params: Params, **changes: Changes) -> bootstrap.Estimate:
            model = Translator(blueprint.changed(**changes), params, quiet=True)
            outputs = run.hosts.map(model.translate, dev.sources)
            counts = metrics.main_counts(outputs, dev.references, run.config.scoring)
            found = bootstrap.estimate([counts])
            tried.append(changes | {"dev": found.score})
            return found

        estimate = functools.cache(lambda setting: on_dev(params, search=setting._asdict()))
        start = Setting(*(vars(blueprint.config.search)[key] for key in Setting._fields))
        best = choose(estimate, start, ladder(blueprint, run.config.final_search))
        log.info("%s: alpha %g, rescore %s, join %s, mbr %s, beam %d.", self.folder, *best)
        chosen: Summary = {"search": best._asdict()}
        if blueprint.config.model.dtype == "auto" and len(dev.sources) >= ENOUGH_FOR_INT8:
            quantised = on_dev(stored, **chosen, model={"dtype": "int8"})
            if quantised.score >= estimate(best).score - _HARMLESS:
                log.info("%s: int8 does no harm on dev, so a CPU will decode in it.", self.folder)
                chosen["model"] = {"dtype": "fastest"}
        return chosen | {"tried": tried}


def final_settings(model: ModelStage, run: Run) -> Settings:
    """What binds a model's tuning and scores, and not its training."""
    final, bound = model.final(run), keys.binding(Binds.TRAINING | Binds.TWO_WAY)
    search = {name: value for name, value in final["search"].items() if f"search.{name}" in bound}
    return {"final_search": search or None, "extra": final["extra"] or None}


def ladder(blueprint: Blueprint, fixed: Collection[str]) -> list[Changes]:
    """Ever dearer ways to choose the output, each of which adds to the one before."""
    search, directions = blueprint.config.search, len(blueprint.search_directions)
    if search.temperature or search.direction != "auto" or blueprint.system.halves:
        return []
    rungs: list[Changes] = [{"rescore": True}] * (blueprint.can_rescore and not blueprint.rescores)
    if search.beam_size > directions:  # A greedy search was chosen for its speed.
        wider = {"beam_size": max(search.beam_size, _WIDE), "join": directions == 2}
        for rung in (wider, {"mbr": True}):
            rungs.append({key: value for key, value in rung.items() if key not in fixed})
    return rungs


def choose(
    estimate: Callable[[Setting], bootstrap.Estimate], start: Setting, rungs: list[Changes]
) -> Setting:
    """First the way to choose and then α, each on its own evidence."""

    def better(current: Setting, other: Setting, tries: int) -> Setting:
        baseline, gained = estimate(current), estimate(other)
        # The best of several is the likelier to be luck, which Bonferroni's correction allows for.
        is_sure = bootstrap.p_value(gained, baseline) * tries < _LEVEL
        return other if gained.score > baseline.score and is_sure else current

    if estimate(start).score >= _PERFECT:
        return start
    ways = itertools.accumulate(rungs, lambda way, rung: way._replace(**rung), initial=start)
    _, *dearer = dict.fromkeys(ways)
    for way in dearer:
        start = better(start, way, len(dearer))
    climbed: list[Setting] = []

    def score(alpha: float) -> float:
        climbed.append(start._replace(alpha=alpha))
        return estimate(climbed[-1]).score

    climb(score, start.alpha)
    return better(start, max(climbed, key=lambda way: estimate(way).score), len(climbed) - 1)


def climb(score: Callable[[float], float], start: float) -> None:
    """Tries larger α while the score rises or, if it never does, smaller."""
    best, peak = start, score(start)
    for step in (_STEP, -_STEP):
        while 0 <= (alpha := round(best + step, 6)) <= MAX_ALPHA and (value := score(alpha)) > peak:
            best, peak = alpha, value
        if best != start:
            return
