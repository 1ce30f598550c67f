"""Agreement rescoring, and the stage that chooses search settings on dev."""

import json
import shutil

import numpy as np
import pytest
import sacrebleu
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.metrics import Counts
from sbnmt_jax.reports import bootstrap
from sbnmt_jax.runs import tune
from sbnmt_jax.runs.tune import Setting, choose, climb, ladder
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.opening import export, open_model
from tests import tiny

LINES = [source for source, _ in tiny.pairs(16, seed=5)]
START = Setting(alpha=1.0, rescore=False, join=False, mbr=False, beam_size=4)


@pytest.fixture(scope="module")
def tuned(run, corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tuned")
    tiny.train(corpus, workdir, {"tune": True}, reuse=[run])
    return workdir


def test_rescoring_ranks_the_finished_hypotheses_by_both_directions(run):
    plain, rescored = (sbnmt_jax.load(run, rescore=rescore) for rescore in (False, True))
    for before, after in zip(plain.search(LINES, 4), rescored.search(LINES, 4), strict=True):
        texts = list({hypothesis.text for hypothesis in before.hypotheses})
        pairs = plain.score([before.source] * len(texts), texts)
        scores = [sum(pair.totals.values()) / ((5 + len(pair.tokens)) / 6) for pair in pairs]
        expected = sorted(zip(scores, texts, strict=True), reverse=True)
        assert [h.text for h in after.hypotheses] == [text for _, text in expected]
        assert_allclose([h.score for h in after.hypotheses], [s for s, _ in expected], rtol=1e-4)
    assert rescored.translate([""]) == [""]
    with pytest.raises(UserError, match="both directions"):
        sbnmt_jax.load(run, stage="l2r", rescore=True)


@pytest.mark.parametrize(
    ("peak", "tried"), [(2.1, [1, 1.5, 2, 2.5]), (1, [1, 1.5, 0.5]), (-3, [1, 1.5, 0.5, 0])]
)
def test_the_climb_stops_past_the_peak_or_at_the_edge(peak, tried):
    seen = []
    climb(lambda alpha: seen.append(alpha) or -abs(alpha - peak), 1)
    assert seen == tried


@pytest.mark.parametrize(
    ("by_rescoring", "by_alpha", "expected"),
    [(0.01, 0.01, (1, False)), (1, 0.01, (1, True)), (0.01, 1, (2, False)), (1, 1, (2, True))],
)
def test_each_setting_moves_only_on_its_own_evidence(by_rescoring, by_alpha, expected):
    def estimate(setting):
        noise = np.random.default_rng([int(2 * setting.alpha), setting.rescore]).normal(size=200)
        gains = by_rescoring * setting.rescore - by_alpha * abs(setting.alpha - 2)
        each = np.stack([noise - noise.mean() + gains], axis=1)
        return bootstrap.estimate([Counts(each, lambda total: total[0] / 200)])

    assert choose(estimate, START, [{"rescore": True}])[:2] == expected


@pytest.mark.parametrize(
    ("gains", "rungs"),
    [([0, 0, 0], 0), ([1, 0.05, 0.05], 1), ([0.12, 0.12, 0.05], 2), ([1, -1, 2], 3)],
)
def test_a_dearer_search_must_beat_the_one_that_was_last_taken(gains, rungs):
    def estimate(setting):
        noise = np.random.default_rng([int(2 * setting.alpha), *setting[1:4]]).normal(size=400)
        each = noise - noise.mean() + np.dot(gains, setting[1:4])
        return bootstrap.estimate([Counts(each[:, None], lambda total: total[0] / 400)])

    best = choose(estimate, START, [{"rescore": True}, {"join": True}, {"mbr": True}])
    assert sum(best[1:4]) == rungs


def test_tuning_leaves_a_greedy_search_and_what_final_search_gives(run):
    sb, l2r = (open_model(run, stage)[0] for stage in ("sb", "l2r"))
    assert ladder(sb, {}) == [{"rescore": True}, {"beam_size": 8, "join": True}, {"mbr": True}]
    assert ladder(l2r, {"mbr": False}) == [{"beam_size": 8, "join": False}, {}]
    assert ladder(l2r.changed(search={"beam_size": 1}), {}) == []


@pytest.mark.parametrize(("mended", "alpha"), [(1, 1.0), (16, 1.5)])
def test_a_run_keeps_its_alpha_for_a_gain_on_one_sentence(
    mended, alpha, run, corpus, tmp_path, monkeypatch
):
    """The stand-in translates `mended` dev sentences better at any α above 1."""
    gold = (corpus / "dev.de").read_text("utf-8").splitlines()

    def translate(self, lines):
        better = mended if self.config.search.alpha > 1 else 0
        return [line if i < better else f"x {line} x" for i, line in enumerate(gold)]

    monkeypatch.setattr(Translator, "translate", translate)
    results = tiny.train(corpus, tmp_path, {"recipe": "l2r", "tune": True}, reuse=[run])
    assert results["stages"]["l2r"]["search"]["alpha"] == alpha
    export(tmp_path, tmp_path / "model")
    assert {
        sbnmt_jax.load(path).config.search.alpha for path in (tmp_path, tmp_path / "model")
    } == {alpha}


@pytest.mark.parametrize(
    ("enough", "spoilt", "dtype"), [(16, 0, "fastest"), (16, 1, "auto"), (17, 0, "auto")]
)
def test_int8_becomes_the_default_only_if_dev_shows_no_harm(
    enough, spoilt, dtype, run, corpus, tmp_path, monkeypatch
):
    """The stand-in gets `spoilt` sentences wrong in int8."""
    gold = (corpus / "dev.de").read_text("utf-8").splitlines()

    def translate(self, lines):
        wrong = spoilt if self.config.model.dtype == "int8" else 0
        return ["x x x" if i < wrong else line for i, line in enumerate(gold)]

    monkeypatch.setattr(Translator, "translate", translate)
    monkeypatch.setattr(tune, "ENOUGH_FOR_INT8", enough)
    tiny.train(corpus, tmp_path, {"recipe": "l2r", "tune": True}, reuse=[run])
    export(tmp_path, tmp_path / "model")
    loaded = [sbnmt_jax.load(path) for path in (tmp_path, tmp_path / "model")]
    assert {model.config.model.dtype for model in loaded} == {dtype}
    unchecked = sbnmt_jax.load([tmp_path, tmp_path]), loaded[0].with_params(loaded[0].params)
    assert {model.config.model.dtype for model in unchecked} == {"auto"}


def test_the_fastest_precision_searches_in_int8_and_scores_exactly(run):
    exact, rough, fastest = (sbnmt_jax.load(run, dtype=d) for d in ("auto", "int8", "fastest"))
    assert fastest.search(LINES) == rough.search(LINES) != exact.search(LINES)
    assert fastest.score(LINES, LINES) == exact.score(LINES, LINES)


@pytest.mark.parametrize("stage", ["l2r", "sb"])
def test_the_chosen_settings_become_the_models_own(stage, tuned, corpus, tmp_path):
    def bleu(translator, split):
        sources, gold = ((corpus / f"{split}.{s}").read_text().splitlines() for s in ("en", "de"))
        return sacrebleu.corpus_bleu(translator.translate(sources), [gold]).score

    tried = json.loads((tuned / f"{stage}_tuned/done.json").read_text())["tried"]
    assert {trial["search"]["rescore"] for trial in tried} == {False, stage == "sb"}
    scores = [bleu(sbnmt_jax.load(tuned, stage=stage, **trial["search"]), "dev") for trial in tried]
    assert scores == [trial["dev"] for trial in tried]
    results = tiny.results(tuned)["stages"][stage]
    assert {"search": results["search"], "dev": results["dev"]["bleu"]} in tried

    export(tuned, tmp_path / "model", stage)
    for translator in sbnmt_jax.load(tuned, stage=stage), sbnmt_jax.load(tmp_path / "model"):
        assert vars(translator.config.search).items() >= results["search"].items()
        assert bleu(translator, "test") == results["test"]["bleu"]


def test_the_plain_search_stays_selectable(tuned, run, corpus, tmp_path, capsys):
    copy = shutil.copytree(tuned, tmp_path / "run")
    (copy / "sb_tuned/done.json").write_text('{"search": {"alpha": 4.0, "rescore": true}}')
    outputs = []
    for workdir, *flags in [(run,), (copy, "--rescore=false", "--alpha=1"), (copy,)]:
        command = ["decode", f"--workdir={workdir}", f"--input={corpus}/test.en", "--nbest=2"]
        assert main([*command, *flags]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]


def test_switching_tuning_off_reports_no_stale_score(tuned, corpus, tmp_path):
    with pytest.raises(UserError, match="tune"):
        tiny.train(corpus, shutil.copytree(tuned, tmp_path / "run"))
