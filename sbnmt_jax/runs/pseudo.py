"""The stages in which a model translates the training sources."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from etils import epath

from sbnmt_jax.config import Config
from sbnmt_jax.config.checks import check_beam
from sbnmt_jax.config.marks import Binds
from sbnmt_jax.config.schema import AS_SEARCHED, Changes, SearchConfig
from sbnmt_jax.data import pseudo
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.chooser import Chooser
from sbnmt_jax.runs.prepare import GOLD
from sbnmt_jax.runs.stage import ModelStage, Run, Settings, Stage, Summary
from sbnmt_jax.symbols import Direction
from sbnmt_jax.training.monitor import progress_bar

log = logging.getLogger(__name__)

_PLAIN: Changes = AS_SEARCHED | {
    key: getattr(SearchConfig, key) for key in ("direction", "temperature", "top_k", "top_p")
}


class Translations(Stage):
    """A model's translations of the training sources, stored as targets."""

    model: ModelStage
    corpus: Stage
    or_gold = False  # If so, the reference takes the place of one that is empty or runs away.

    def search(self, config: Config) -> Changes:
        """What it changes in the model's own search."""
        raise NotImplementedError

    def upstream(self) -> list[Stage]:
        return [self.model, self.corpus]

    def has_progress(self, folder: epath.Path) -> bool:
        return pseudo.written(folder) > 0

    def run(self, run: Run, folder: epath.Path) -> Summary:
        config, hosts, vocabulary = run.config, run.hosts, run.vocabulary
        sources = run.sentences(self.corpus, "source")
        blueprint = self.model.blueprint(run).changed(search=_PLAIN | self.search(config))
        searcher = Chooser(blueprint, devices.place(blueprint, self.model.weights(run)))

        def translate(indices: Sequence[int]) -> list[tuple[str, str]]:
            sentences, (source, target) = [sources[i] for i in indices], vocabulary
            return [
                (source.decode(sentence, as_source=True), target.decode(found[0].tokens))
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
            gold, limit = run.sentences(self.corpus, "target"), config.data.max_length
            return pseudo.tokenise(folder, vocabulary.target, gold, limit, self.or_gold)

        unusable = hosts.leader(tokenise)
        log.info("%s: %d empty or runaway; their gold side is still used.", self.folder, unusable)
        return {"unusable": unusable}


@dataclass(frozen=True)
class Pseudo(Translations):
    """In one direction: the pseudo references."""

    model: ModelStage
    direction: Direction
    corpus: Stage = GOLD

    @property
    def folder(self) -> str:
        return "_".join(dict.fromkeys([self.model.folder, self.direction.value, "pseudo"]))

    def settings(self, run: Run) -> Settings:
        return run.settings(Binds.PSEUDO)

    def search(self, config: Config) -> Changes:
        own = {key: value for key, value in vars(config.pseudo).items() if key != "shard_size"}
        return own | {"direction": self.direction.value, "seed": config.seed}


@dataclass(frozen=True)
class Taught(Translations):
    """By a teacher's search in both directions: all that its student learns from."""

    model: ModelStage
    corpus: Stage = GOLD
    or_gold = True

    @property
    def folder(self) -> str:
        return f"{self.model.folder}_outputs"

    def settings(self, run: Run) -> Settings:
        return run.settings(Binds.TEACHING)

    def check(self, config: Config) -> None:
        check_beam("teacher.beam_size", config.teacher.beam_size, 2)

    def search(self, config: Config) -> Changes:
        return {"beam_size": config.teacher.beam_size, "rescore": config.teacher.rescore}
