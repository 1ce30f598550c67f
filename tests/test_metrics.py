"""Scores with answers that can be worked out by hand."""

import json

import pytest
from rouge_score.rouge_scorer import RougeScorer

from sbnmt_jax import metrics
from sbnmt_jax.cli import main
from sbnmt_jax.config.schema import DataConfig
from tests import tiny


@pytest.mark.parametrize(
    ("output", "reference"),
    [("a b c d", "a b x d"), ("я иду домой рано", "Я иду туда рано"), ("我们很好", "我们都好")],
)
def test_rouge_is_right_in_any_script(output, reference):
    expected = {"rouge1": 75, "rouge2": 100 / 3, "rougeL": 75}
    assert metrics.rouge([output], [[reference]]) == pytest.approx(expected)
    assert metrics.rouge([output], [[reference], [output]])["rouge2"] == 100


def test_rouge_of_english_equals_the_library_with_its_own_tokenizer():
    output, reference = "U.S. banks' profits rose 3.5%", "BANK <X> PROFIT RISES IN THE U.S."
    expected = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(
        reference, output
    )
    found = metrics.rouge([output], [[reference]])
    assert found == pytest.approx({kind: 100 * score.fmeasure for kind, score in expected.items()})


def test_tokenised_bleu_counts_moses_tokens():
    """Moses splits "isn't" in two, which makes a 4-gram where sacreBLEU sees three words."""
    lines = ["it isn't so"]
    scores = metrics.report(lines, [lines], DataConfig(target="en", tokenised_bleu=True))
    assert (scores["bleu"], scores["tokenised_bleu"]) == (0, pytest.approx(100))


def test_evaluate_picks_the_tokenizer_and_case(tmp_path, capsys):
    (tmp_path / "out").write_text("今天天气很好OK\n", "utf-8")
    (tmp_path / "ref.zh").write_text("今天天气很好ok\n", "utf-8")

    def bleu(*flags):
        names = [f"--hypotheses={tmp_path}/out", f"--reference={tmp_path}/ref.zh"]
        assert main(["evaluate", *names, "--format=json", *flags]) == 0
        return json.loads(capsys.readouterr().out)["bleu"]

    assert bleu() == pytest.approx(100 * (6 / 7 * 5 / 6 * 4 / 5 * 3 / 4) ** 0.25)
    assert bleu("--lowercase") == pytest.approx(100)
    assert bleu("--language=en") == 0


def test_a_summariser_chooses_its_weights_by_rouge(corpus, tmp_path):
    changes = {"recipe": "l2r", "data.task": "summarisation", "train.average": 1}
    dev = tiny.train(corpus, tmp_path, changes)["dev"]
    assert dev["rougeL"] == pytest.approx(max(tiny.curve(tmp_path, "l2r", "dev/score").values()))
