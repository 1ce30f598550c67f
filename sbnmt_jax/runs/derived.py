"""The stages that use trained models: pseudo references, a reranker, and scores."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath

from sbnmt_jax import files, metrics
from sbnmt_jax.data import pseudo, text
from sbnmt_jax.model_folder import Blueprint
from sbnmt_jax.runs.prepare import GOLD
from sbnmt_jax.runs.stage import Facts, ModelStage, Run, Settings, Stage
from sbnmt_jax.runs.tune import Tune
from sbnmt_jax.runs.workdir import tuned_search
from sbnmt_jax.searcher import Searcher
from sbnmt_jax.symbols import L2R, R2L, Direction
from sbnmt_jax.training.monitor import progress_bar
from sbnmt_jax.translator import Translator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pseudo(Stage):
    """A model's one-way translations of the training sources: the pseudo references."""

    model: ModelStage
    direction: Direction
    corpus: Stage = GOLD

    @property
    def folder(self) -> str:
        return "_".join(dict.fromkeys([self.model.folder, self.direction.label, "pseudo"]))

    def upstream(self) -> list[Stage]:
        return [self.model, self.corpus]

    def settings(self, run: Run) -> Settings:
        return run.settings("pseudo.beam_size")

    def has_progress(self, folder: epath.Path) -> bool:
        return pseudo.written(folder) > 0

    def run(self, run: Run, folder: epath.Path) -> Facts:
        config, hosts, vocabulary = run.config, run.hosts, run.vocabulary
        sources = run.sentences(self.corpus, "source")
        blueprint = self.model.blueprint(run).changed(search={"beam_size": config.pseudo.beam_size})
        blueprint = dataclasses.replace(blueprint, directions=(self.direction,))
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
            gold = run.sentences(self.corpus, "target")
            return pseudo.tokenise(folder, vocabulary.target, gold, config.data.max_length)

        unusable = hosts.leader(tokenise)
        log.info("%s: %d empty or runaway; their gold side is still used.", self.folder, unusable)
        return {"unusable": unusable}


@dataclass(frozen=True)
class Rerank(ModelStage):
    """Puts an L2R and an R2L model together as one that reranks."""

    forward: ModelStage
    backward: ModelStage
    folder, is_cheap = "rerank", True

    def upstream(self) -> list[Stage]:
        return [self.forward, self.backward]

    def settings(self, run: Run) -> Settings:
        return run.settings("rerank_size")

    def blueprint(self, run: Run) -> Blueprint:
        blueprint = run.blueprint((L2R, R2L), "rerank")
        return blueprint.changed(search={"beam_size": run.config.rerank_size})

    def run(self, run: Run, folder: epath.Path) -> Facts:
        return self.store(
            run, {"l2r": self.forward.weights(run), "r2l": self.backward.weights(run)}
        )


@dataclass(frozen=True)
class Score(Stage):
    model: ModelStage
    split: str
    tuned: bool
    is_cheap = True

    @property
    def folder(self) -> str:
        return f"{self.model.folder}_{self.split}_score"

    def upstream(self) -> list[Stage]:
        return [Tune(self.model) if self.tuned else self.model]

    def settings(self, run: Run) -> Settings:
        return run.settings("data.tokenised_bleu") | {
            f"the {self.split} data": run.corpus.digest(self.split),
            "its tuning (tune)": self.tuned or None,  # None is how format 1 reads.
        }

    def run(self, run: Run, folder: epath.Path) -> Facts:
        test = run.test_set(self.split)
        search = tuned_search(run.workdir, self.model.folder)
        blueprint = self.model.blueprint(run).changed(search=search)
        translator = Translator(blueprint, self.model.weights(run))
        outputs = run.hosts.map(translator.translate, test.sources)

        def score() -> Facts:
            files.write(folder / "output.txt", text.encode_lines(outputs))
            scores = metrics.report(outputs, test.references, run.config.scoring)
            metric = metrics.main_metric(run.config.data)
            log.info("%s: %s %.2f.", self.folder, metric, scores[metric])
            return scores | {"seen_in_training": run.seen_in_training(test.sources)}

        return run.hosts.leader(score)
