"""The stage that scores a model on a dev or test set."""

import logging
from dataclasses import dataclass

from etils import epath

from sbnmt_jax import metrics
from sbnmt_jax.config.marks import Binds
from sbnmt_jax.data import text
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.runs.stage import ModelStage, Run, Settings, Stage, Summary
from sbnmt_jax.runs.tune import Tune, final_settings
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import workdir

log = logging.getLogger(__name__)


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
        return (
            run.settings(Binds.SCORE)
            | final_settings(self.model, run)
            | {
                f"the {self.split} data": run.corpus.digest(self.split),
                "its tuning (tune)": self.tuned or None,
            }
        )

    def run(self, run: Run, folder: epath.Path) -> Summary:
        test = run.test_set(self.split)
        blueprint = self.model.blueprint(run).changed(**self.model.final(run))
        blueprint = blueprint.changed(**workdir.tuned(run.workdir, self.model.folder))
        translator = Translator(blueprint, self.model.weights(run))
        outputs = run.hosts.map(translator.translate, test.sources)

        def score() -> Summary:
            files.write(folder / "output.txt", text.encode_lines(outputs))
            scores = metrics.report(outputs, test.references, run.config.scoring)
            metric = metrics.main_metric(run.config.data)
            log.info("%s: %s %.2f.", self.folder, metric, scores[metric])
            return scores | {"seen_in_training": run.seen_in_training(test.sources)}

        return run.hosts.leader(score)
