"""A recipe lists the models to train and score. The last is the run's result.

A gold stream's partner is always a model's output, since a gold partner would leak the answer.
"""

from sbnmt_jax.config import Config
from sbnmt_jax.runs.given import Given
from sbnmt_jax.runs.prepare import GOLD, Sample
from sbnmt_jax.runs.pseudo import Pseudo, Taught
from sbnmt_jax.runs.rerank import Rerank
from sbnmt_jax.runs.stage import ModelStage, Stage
from sbnmt_jax.runs.train import Train
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage import opening
from sbnmt_jax.symbols import L2R, R2L

BOTH = (L2R, R2L)


def l2r(config: Config) -> list[ModelStage]:
    return [Train("l2r", (L2R,))]


def r2l(config: Config) -> list[ModelStage]:
    return [Train("r2l", (R2L,))]


def joint(config: Config) -> list[ModelStage]:
    """One decoder learns both directions, without interaction."""
    return [Train("joint", BOTH, ((GOLD, GOLD),))]


def two_pass(config: Config) -> list[ModelStage]:
    forward, backward, start = _first_pass(config)
    f, r = Pseudo(forward, L2R), Pseudo(backward, R2L)
    return [forward, backward, Train("sb", BOTH, ((GOLD, r), (f, GOLD)), "sb", start)]


def six_triples(config: Config) -> list[ModelStage]:
    forward, backward, start = _first_pass(config)
    g, f, r = GOLD, Pseudo(forward, L2R), Pseudo(backward, R2L)
    triples = ((g, r), (f, g), (r, g), (g, f), (f, r), (r, f))
    return [forward, backward, Train("sb", BOTH, triples, "sb", start)]


def distil(config: Config) -> list[ModelStage]:
    """The control for two-pass: the same sentences, learnt by a one-way model."""
    forward, backward, start = _first_pass(config)
    targets = ((GOLD,), (Pseudo(forward, L2R),), (Pseudo(backward, R2L),))
    return [forward, backward, Train("distilled", (L2R,), targets, start=start)]


def fine_tune(config: Config) -> list[ModelStage]:
    (first,), gold = joint(config), Sample()
    f, r = Pseudo(first, L2R, gold), Pseudo(first, R2L, gold)
    triples = ((gold, r), (f, gold))
    return [first, Train("sb", BOTH, triples, "sb", first, corpus=gold, fine_tuning=True)]


def rerank(config: Config) -> list[ModelStage]:
    forward, backward, _ = _first_pass(config)
    return [forward, backward, Rerank(forward, backward)]


def abd(config: Config) -> list[ModelStage]:
    return [Train("abd", BOTH, ((GOLD, GOLD),), "abd")]


def meet(config: Config) -> list[ModelStage]:
    """Each stream writes half of the sentence and reads the other half, so nothing leaks."""
    *earlier, teacher = _teaching(config)
    outputs, fusion = Taught(teacher), (("model.fusion", "matrix"), ("model.fusion_weight", 1.0))
    pupil = Train("meet", BOTH, ((outputs, outputs),), "meet", teacher, defaults=fusion)
    return [*earlier, teacher, pupil]


def student(config: Config) -> list[ModelStage]:
    """The control for `meet`: an L2R model that is taught in the same way, and is greedy."""
    *earlier, teacher = _teaching(config)
    outputs, greedy = Taught(teacher), (("search.beam_size", 1),)
    pupil = Train("student", (L2R,), ((outputs,),), start=teacher, defaults=greedy)
    return [*earlier, teacher, pupil]


def adapt(config: Config) -> list[ModelStage]:
    """One stage of training from `init_from`, whatever its system, beside that model as it is."""
    if not config.init_from:
        raise UserError("Give the model to adapt as --config.init_from=DIR.")
    given, model = Given(), opening.describe_model(config.init_from)[1]
    variants: tuple[tuple[Stage, ...], ...] = ((GOLD,) * len(model.directions),)
    if model.system.interacts and not model.system.halves:
        variants = ((GOLD, Pseudo(given, R2L)), (Pseudo(given, L2R), GOLD))
    # Its own translations are what it is meant to move away from.
    return [
        given,
        Train("adapted", model.directions, variants, model.system.name, learns_pseudo=False),
    ]


def _teaching(config: Config) -> list[ModelStage]:
    return globals()[config.teacher.recipe](config)


def _first_pass(config: Config) -> tuple[ModelStage, Train, Train | None]:
    """The two one-way models, and the one whose weights the second pass starts from."""
    forward = Train("l2r", (L2R,)) if config.train_l2r else _given_l2r(config)
    backward = Train("r2l", (R2L,), start=forward if config.warm_start else None)
    return forward, backward, backward if config.warm_start else None


def _given_l2r(config: Config) -> Given:
    if not config.init_from or opening.describe_model(config.init_from)[1].directions != (L2R,):
        raise UserError("With train_l2r=false, init_from takes that place. Give an L2R model.")
    return Given()
