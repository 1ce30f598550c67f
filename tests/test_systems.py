"""Every system goes through the one pipeline: it resumes, exports, and ignores its batch."""

import statistics

import pytest
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.runtime.errors import Stopped
from sbnmt_jax.storage.opening import export
from sbnmt_jax.training.monitor import Monitor
from tests import tiny

LSTM = {"model.architecture": "lstm"}
SYSTEMS = {
    "six triples": {"recipe": "six_triples"},
    "distillation": {"recipe": "distil"},
    "fine-tuning": {"recipe": "fine_tune", "fine_tune.steps_factor": 0.5, "model.fusion": "gate"},
    "rerank": {"recipe": "rerank", "rerank_size": 4, "tune": True},
    "abd": {"recipe": "abd", "tune": True},
    "meet": {"recipe": "meet", "teacher.rescore": False},
    "seq2seq": {"recipe": "r2l", "model.architecture": "gru", "model.attention": "none"},
    "bi-rnmt": LSTM | {"warm_start": True},
    "convs2s": {"model.architecture": "conv"},
}
LINES = [source for source, _ in tiny.pairs(16, seed=5)]


def has_learnt(model, teacher=None):
    """An untrained model spreads itself over 280 subwords, which costs 5.6 nats for each."""
    sources, targets = zip(*tiny.pairs(16, seed=5), strict=True)
    scores = model.score(sources, teacher.translate(sources) if teacher else targets)
    by_direction = ([x for pair in scores for x in pair.log_probs[way]] for way in scores[0].totals)
    return all(-statistics.fmean(log_probs) < 2.2 for log_probs in by_direction)


def test_a_system_that_learns_nothing_is_found_out(run, corpus, tmp_path):
    tiny.train(corpus, tmp_path, {"recipe": "l2r", "train.learning_rate": 0})
    assert not has_learnt(sbnmt_jax.load(tmp_path))
    assert all(has_learnt(sbnmt_jax.load(run, stage=stage)) for stage in ("l2r", "r2l", "sb"))


@pytest.mark.parametrize("changes", SYSTEMS.values(), ids=SYSTEMS)
def test_a_system_resumes_exports_and_ignores_its_batch(
    changes, run, corpus, tmp_path, monkeypatch
):
    results = tiny.train(corpus, tmp_path / "whole", changes, reuse=[run])

    def stop_once(monitor, step, metrics):
        if step == 8:
            monkeypatch.undo()
            raise Stopped

    # The stop comes in the system's own stage, if it trains one.
    reuse = [] if results["model"] == "rerank" else [run]
    monkeypatch.setattr(Monitor, "observe", stop_once)
    with pytest.raises(Stopped):
        tiny.train(corpus, tmp_path / "cut", changes, reuse)
    assert tiny.train(corpus, tmp_path / "cut", changes, reuse) == results
    final = results["model"]
    assert tiny.weights(tmp_path / "cut", final) == tiny.weights(tmp_path / "whole", final)

    export(tmp_path / "whole", tmp_path / "model")
    translator = sbnmt_jax.load(tmp_path / "model")
    teacher = sbnmt_jax.load(tmp_path / "whole", stage="joint") if final == "meet" else None
    assert has_learnt(translator, teacher)
    outputs = (tmp_path / "whole" / f"{final}_test_score/output.txt").read_text("utf-8")
    assert (
        translator.translate((corpus / "test.en").read_text().splitlines()) == outputs.splitlines()
    )
    assert [translator.translate([line])[0] for line in LINES] == translator.translate(LINES)


def test_reranking_orders_both_lists_by_both_models(run, corpus, tmp_path):
    tiny.train(corpus, tmp_path, SYSTEMS["rerank"] | {"tune": False}, reuse=[run])
    models = [sbnmt_jax.load(run, stage=stage) for stage in ("l2r", "r2l")]
    for line, found in zip(LINES, sbnmt_jax.load(tmp_path).search(LINES, 4), strict=True):
        union = list({h.text for m in models for h in m.search([line], 4)[0].hypotheses})
        judged = zip(*(m.score([line] * len(union), union) for m in models), strict=True)
        scores = [
            (f.totals["l2r"] + r.totals["r2l"]) / ((5 + len(f.tokens)) / 6) for f, r in judged
        ]
        expected = sorted(zip(scores, union, strict=True), reverse=True)[:4]
        assert [h.text for h in found.hypotheses] == [text for _, text in expected]
        assert_allclose([h.score for h in found.hypotheses], [s for s, _ in expected], rtol=1e-4)
