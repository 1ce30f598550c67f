"""The stages that train a model, translate the training sources with it, and score it."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from etils import epath

from sbnmt_jax import files, loading, metrics, model_folder
from sbnmt_jax.config import Config
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.data import packing, pseudo, store, text
from sbnmt_jax.data.batches import Batches
from sbnmt_jax.data.corpus import TestSet
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.models.interface import Params
from sbnmt_jax.runs.prepare import CORPUS, Tokenise
from sbnmt_jax.runs.stage import Facts, Run, Settings, Stage
from sbnmt_jax.runs.workdir import MODEL
from sbnmt_jax.searcher import Searcher
from sbnmt_jax.symbols import Directions
from sbnmt_jax.training import CHECKPOINTS, loop
from sbnmt_jax.training.checkpoints import Shelf
from sbnmt_jax.training.monitor import progress_bar
from sbnmt_jax.translator import Translator

log = logging.getLogger(__name__)

GOLD = Tokenise()  # As the target of a stream: the corpus's own references.


@dataclass(frozen=True)
class Train(Stage):
    """Trains on every source once for each variant, which gives each stream its target."""

    name: str
    directions: Directions
    variants: tuple[tuple[Stage, ...], ...] = ((GOLD,),)
    interaction: bool = False
    start: "Train | None" = None  # Whose weights it starts from.

    @property
    def folder(self) -> str:
        return self.name

    def upstream(self) -> list[Stage]:
        targets = [target for variant in self.variants for target in variant]
        return [GOLD, *([self.start] if self.start else []), *targets]

    def settings(self, run: Run) -> Settings:
        settings = run.settings("seed", "init_from", "model", "train", "search", *_SCORING)
        if not self.interaction:
            settings = {key: value for key, value in settings.items() if key not in _FUSION}
        return settings | {
            "the dev data": run.corpus.digest("dev"),
            "its streams": [direction.label for direction in self.directions],
            "its targets": [[target.folder for target in variant] for variant in self.variants],
            "its interaction": self.interaction,
            "its starting weights (warm_start)": self.start and self.start.name,
        }

    def check(self, config: Config) -> None:
        check_beam("search.beam_size", config.search.beam_size, len(self.directions))

    def has_progress(self, folder: epath.Path) -> bool:
        return bool(Shelf(folder / CHECKPOINTS).steps())

    def run(self, run: Run, folder: epath.Path) -> Facts:
        config, blueprint, dev = run.config, self.blueprint(run), run.test_set("dev")
        # Saved first, so that the checkpoints can be decoded while training goes on.
        run.hosts.leader(lambda: blueprint.save(folder / MODEL))

        def evaluate(params: Params) -> float:
            outputs = run.hosts.map(Translator(blueprint, params).translate, dev.sources)
            return metrics.main_score(outputs, _references(dev, config), config.data)

        task = loop.Task(
            model=blueprint.model(),
            batches=self._batches(run, folder),
            evaluate=evaluate,
            inherited=lambda: self._inherited(run),
            config=config.train,
            seed=config.seed,
        )
        params, facts = loop.train(task, folder, run.hosts)
        run.hosts.leader(lambda: model_folder.save_weights(folder / MODEL, params))
        return facts | {"parameters": sum(x.size for x in jax.tree.leaves(params))}

    def blueprint(self, run: Run) -> Blueprint:
        return Blueprint(run.config, run.vocabulary, self.directions, self.interaction)

    def weights(self, run: Run) -> Params:
        return model_folder.load_weights(run.workdir / self.folder / MODEL)

    def _inherited(self, run: Run) -> Params:
        if self.start:
            return self.start.weights(run)
        return loading.open_model(run.config.init_from)[1] if run.config.init_from else {}

    def _batches(self, run: Run, folder: epath.Path) -> Batches:
        def opened(stage: Stage, side: str) -> store.Sentences:
            return store.Sentences.open(run.workdir / stage.folder, side)

        variants = [[opened(target, "target") for target in variant] for variant in self.variants]
        examples = Examples(opened(GOLD, "source"), variants, self.directions)

        def pack() -> None:
            if not packing.Rows.stored_in(folder):
                rng = np.random.default_rng(run.config.seed)
                packing.pack(*examples.lengths(), rng).save(folder)

        run.hosts.leader(pack)
        batch_tokens = run.config.train.batch_tokens
        return Batches(examples, packing.Rows.open(folder), batch_tokens, run.config.seed)


@dataclass(frozen=True)
class Pseudo(Stage):
    """A model's translations of the training sources: the pseudo references."""

    model: Train

    @property
    def folder(self) -> str:
        return f"{self.model.name}_pseudo"

    def upstream(self) -> list[Stage]:
        return [self.model]

    def settings(self, run: Run) -> Settings:
        return run.settings("pseudo.beam_size")

    def check(self, config: Config) -> None:
        check_beam("pseudo.beam_size", config.pseudo.beam_size, len(self.model.directions))

    def has_progress(self, folder: epath.Path) -> bool:
        return pseudo.written(folder) > 0

    def run(self, run: Run, folder: epath.Path) -> Facts:
        config, hosts, vocabulary = run.config, run.hosts, run.vocabulary
        sources = store.Sentences.open(run.workdir / CORPUS, "source")
        blueprint = self.model.blueprint(run).changed(search={"beam_size": config.pseudo.beam_size})
        searcher = Searcher(blueprint, self.model.weights(run))

        def translate(indices: Sequence[int]) -> list[tuple[str, str]]:
            sentences = [sources[i] for i in indices]
            return [
                (vocabulary.source.decode(sentence), vocabulary.target.decode(found[0].tokens))
                for sentence, found in zip(sentences, searcher(sentences), strict=True)
            ]

        done = hosts.leader(lambda: pseudo.written(folder))
        with progress_bar(self.folder, done, len(sources), "line", hosts.is_leader) as bar:
            for first in range(done, len(sources), config.pseudo.shard_size):
                shard = range(first, min(first + config.pseudo.shard_size, len(sources)))
                lines = hosts.map(translate, shard)
                save = functools.partial(pseudo.write_shard, folder, shard, lines)
                hosts.leader(save, interruptible=False)
                bar.update(len(shard))

        def tokenise() -> int:
            gold = store.Sentences.open(run.workdir / CORPUS, "target")
            return pseudo.tokenise(folder, vocabulary.target, gold, config.data.max_length)

        unusable = hosts.leader(tokenise)
        log.info("%s: %d empty or runaway; their gold side is still used.", self.folder, unusable)
        return {"unusable": unusable}


@dataclass(frozen=True)
class Score(Stage):
    model: Train
    split: str

    @property
    def folder(self) -> str:
        return f"{self.model.name}_{self.split}_score"

    def upstream(self) -> list[Stage]:
        return [self.model]

    def settings(self, run: Run) -> Settings:
        digest = run.corpus.digest(self.split)
        return run.settings("data.tokenised_bleu") | {f"the {self.split} data": digest}

    def run(self, run: Run, folder: epath.Path) -> Facts:
        test = run.test_set(self.split)
        translator = Translator(self.model.blueprint(run), self.model.weights(run))
        outputs = run.hosts.map(translator.translate, test.sources)

        def score() -> Facts:
            files.write(folder / "output.txt", text.encode_lines(outputs))
            return metrics.report(outputs, _references(test, run.config), run.config.data)

        return run.hosts.leader(score)


_SCORING = ("data.target", "data.task", "data.joiner")
_FUSION = ("model.fusion", "model.fusion_weight", "model.future_dropout")


def _references(test: TestSet, config: Config) -> list[list[str]]:
    return [[text.unsegment(line, config.data.joiner) for line in r] for r in test.references]
