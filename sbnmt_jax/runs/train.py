"""The stage that trains a model."""

import dataclasses
import functools
import logging
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from etils import epath
from flax.core import FrozenDict

from sbnmt_jax import metrics
from sbnmt_jax.config import Config, changed, flatten, keys
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.marks import Binds
from sbnmt_jax.config.schema import TrainConfig
from sbnmt_jax.data import packing, store
from sbnmt_jax.data.batches import Batches
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.data.vectors import with_vectors
from sbnmt_jax.inference.search_inputs import strategies_of
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.models.interface import Model, declared
from sbnmt_jax.models.names import SYSTEMS
from sbnmt_jax.ops.weights import Params
from sbnmt_jax.runs import encoder, starting
from sbnmt_jax.runs.prepare import GOLD
from sbnmt_jax.runs.stage import (
    DEV_DATA,
    ORIGIN,
    UNSCALED,
    ModelStage,
    Origin,
    Run,
    Settings,
    Stage,
    Summary,
)
from sbnmt_jax.runtime import files
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage import model_folder
from sbnmt_jax.storage.blueprint import (
    Blueprint,
    Shapes,
    for_decoding,
    mismatches,
    module_of,
    searched,
    shapes_of,
)
from sbnmt_jax.storage.checkpoints import Checkpoints, from_arrays, to_arrays
from sbnmt_jax.storage.workdir import CHECKPOINTS, MODEL, SNAPSHOTS
from sbnmt_jax.symbols import Directions
from sbnmt_jax.training import frozen, loop
from sbnmt_jax.training.loss import loss_of
from sbnmt_jax.training.optimizer import optimizer

log = logging.getLogger(__name__)

# In fine-tuning, each is scaled by a factor unless the stage has its own.
_SCALED = {"steps": "steps_factor", "eval_every": "steps_factor", "learning_rate": "rate_factor"}


@dataclass(frozen=True)
class Train(ModelStage):
    """Trains on every source once for each variant, which gives each stream its target."""

    name: str
    directions: Directions
    variants: tuple[tuple[Stage, ...], ...] = ((GOLD,),)
    system: str = "plain"  # A name in `models.names.SYSTEMS`.
    start: ModelStage | None = None  # Whose weights it starts from.
    corpus: Stage = GOLD  # Whose sources it trains on.
    fine_tuning: bool = False
    learns_pseudo: bool = True  # If not, pseudo references are only read, and have no loss.
    defaults: tuple[tuple[str, Any], ...] = ()  # Its own, for keys that the config leaves at ours.

    @property
    def folder(self) -> str:
        return self.name

    def upstream(self) -> list[Stage]:
        targets = [target for variant in self.variants for target in variant]
        return [self.corpus, *([self.start] if self.start else []), *targets]

    def config(self, config: Config) -> Config:
        own = {key: value for key, value in self.defaults if key not in keys.unusual(config)}
        return changed(config, own | flatten(config.stages.get(self.name, {})))

    def settings(self, run: Run) -> Settings:
        kinds = {
            Binds.TWO_WAY: len(self.directions) == 2,
            Binds.INTERACTION: SYSTEMS[self.system].interacts,
            Binds.FINE_TUNING: self.fine_tuning,
        }
        stages = functools.reduce(operator.or_, filter(kinds.get, kinds), Binds.TRAINING)
        unscaled = [key for key in _SCALED if key not in self._scaled(run.config)]
        return run.settings(stages, self.config(run.config)) | {
            DEV_DATA: run.corpus.digest("dev"),
            "its streams": list(self.directions),
            "its targets": [[target.folder for target in variant] for variant in self.variants],
            "its system": self.system,
            "its starting weights (warm_start)": self.start and self.start.folder,
            "its loss": None if self.learns_pseudo else "on gold alone",
            UNSCALED: unscaled if self.fine_tuning and unscaled else None,
            ORIGIN: run.origins.get(self.name),
        }

    def check(self, config: Config) -> None:
        if self.system not in SYSTEMS:
            raise UserError(f"A system is one of {', '.join(SYSTEMS)}, not {self.system!r}.")
        own = self.config(config)
        # Making each of these refuses what is wrong with it.
        module = self.module(config)
        optimizer(own.train, own.extra), loss_of(own.train, own.extra)
        final = changed(own, {"search": config.final_search})
        for name, each in [("search", own), ("final_search", final)]:
            directions = len(searched(each.search, self.directions, SYSTEMS[self.system]))
            check_beam(f"{name}.beam_size", each.search.beam_size, directions)
            strategies_of(each, directions)
        if own.train.frozen:
            frozen.check(declared(module)["params"], own.train.frozen)
        if isinstance(self.start, Train):
            theirs = self.start.module(config)
            if theirs.architecture != module.architecture:
                self._check_start(*(shapes_of(declared(m)["params"]) for m in (module, theirs)))

    def has_progress(self, folder: epath.Path) -> bool:
        return bool(Checkpoints(folder / CHECKPOINTS).steps())

    def blueprint(self, run: Run) -> Blueprint:
        config, system = for_decoding(self.config(run.config)), SYSTEMS[self.system]
        return Blueprint(config, run.vocabulary, self.directions, system, run.profile)

    def run(self, run: Run, folder: epath.Path) -> Summary:
        config, blueprint, dev = self.config(run.config), self.blueprint(run), run.dev_sample()
        # Saved first, so that the checkpoints can be decoded while training goes on.
        run.hosts.leader(lambda: model_folder.save(folder / MODEL, blueprint))
        if origin := run.origins.get(self.name):
            run.hosts.leader(lambda: self._fetch(origin, run, folder))

        def evaluate(params: Params) -> float:
            translator = Translator(blueprint, params, quiet=True)
            outputs = run.hosts.map(translator.translate, dev.sources)
            return metrics.main_score(outputs, dev.references, config.scoring)

        task = loop.Task(
            model=blueprint.model(),
            batches=self._batches(run, folder),
            evaluate=evaluate,
            initialise=lambda random: self._initial_weights(run, random),
            config=self.training(run.config, origin),
            seed=config.seed,
            extra=FrozenDict(config.extra),
            start=origin["step"] if origin else 0 if config.init_from else None,
        )
        params, summary = loop.train(task, folder, run.hosts)
        return summary | self.store(run, params)

    def tidy(self, folder: epath.Path) -> None:
        checkpoints = Checkpoints(folder / CHECKPOINTS)
        checkpoints.keep_only(checkpoints.steps()[-1:])
        files.remove(folder / SNAPSHOTS)

    def module(
        self, config: Config, target_vocab: int = 8, source_vocab: int | None = None
    ) -> Model:
        """Before there is a vocabulary."""
        system = SYSTEMS[self.system]
        source_vocab = None if config.vocab.shared else source_vocab or target_vocab
        return module_of(self.config(config), system, Tokenizer.special, target_vocab, source_vocab)

    def _fetch(self, origin: Origin, run: Run, folder: epath.Path) -> None:
        """Its first checkpoint is the old run's last."""
        ours = Checkpoints(folder / CHECKPOINTS)
        if not ours.newest():
            theirs = Checkpoints(files.locate(run.config.continue_from) / self.name / CHECKPOINTS)
            ours.adopt(theirs, origin["step"], origin["checksum"])

    def _scaled(self, config: Config) -> list[str]:
        own = config.stages.get(self.name, {}).get("train", {})
        return [key for key in _SCALED if self.fine_tuning and key not in own]

    def training(self, config: Config, origin: Origin | None = None) -> TrainConfig:
        """Fine-tuning is gentle: a fresh optimiser at the full rate undoes what was learnt."""
        train = self.config(config).train
        scaled: dict[str, Any] = {}
        for key in self._scaled(config):
            value = vars(train)[key] * vars(config.fine_tune)[_SCALED[key]]
            scaled[key] = value if isinstance(vars(train)[key], float) else max(1, round(value))
        train = dataclasses.replace(train, **scaled)
        if origin and origin["warmup_steps"] is not None:
            return dataclasses.replace(train, warmup=min(1, origin["warmup_steps"] / train.steps))
        return train

    def _check_start(self, ours: Shapes, theirs: Shapes) -> None:
        both = [
            {name: side[name] for name in ours.keys() & theirs.keys()} for side in (ours, theirs)
        ]
        if faults := mismatches(*both):
            raise UserError(f"The weights that {self.name} starts from do not fit it: {faults}")

    def _initial_weights(self, run: Run, params: Params) -> Params:
        config = run.config
        if self.start or config.init_from:
            given = self.start.weights(run) if self.start else starting.weights(run)
            self._check_start(shapes_of(params), shapes_of(given))
            ours, theirs = to_arrays(params), to_arrays(given)
            for names, fate in [
                (ours.keys() - theirs.keys(), "not in the starting model, and so random"),
                (theirs.keys() - ours.keys(), "of the starting model that are not used"),
            ]:
                if names:
                    log.warning("%s: weights %s: %s.", self.name, fate, ", ".join(sorted(names)))
            return from_arrays(ours | theirs, params)
        if config.encoder_from:
            params = params | encoder.parts(run)[1]
        for key, tokenizer, table in [
            ("train.source_vectors", run.vocabulary.source, "source_embedding"),
            ("train.target_vectors", run.vocabulary.target, "embedding"),
        ]:
            if key in run.digests:
                table = table if table in params else "embedding"
                params = params | {table: with_vectors(params[table], run.file(key), tokenizer)}
        return params

    def _batches(self, run: Run, folder: epath.Path) -> Batches:
        variants = [[run.sentences(stage, "target") for stage in v] for v in self.variants]
        config, sources = self.config(run.config), run.sentences(self.corpus, "source")
        pseudo = [
            (i, stream)
            for i, variant in enumerate(self.variants)
            for stream, target in enumerate(variant)
            if target != self.corpus
        ]
        learns_pseudo = config.fine_tune.pseudo_loss if self.fine_tuning else self.learns_pseudo
        special, halves = run.vocabulary.special, SYSTEMS[self.system].halves
        examples = Examples(
            sources, variants, self.directions, special, pseudo, learns_pseudo, halves
        )

        def pack() -> None:
            if not packing.Rows.stored_in(folder):
                rng = np.random.default_rng(config.seed)
                repeats = store.repeats(run.workdir / self.corpus.folder, len(sources))
                every = np.tile(repeats, len(variants))
                packing.pack_repeated(*examples.lengths(), every, rng).save(folder)

        run.hosts.leader(pack)
        return Batches(examples, packing.Rows.open(folder), config.train.batch_tokens, config.seed)
