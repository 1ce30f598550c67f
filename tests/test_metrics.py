"""Scores with answers that can be worked out by hand."""

import json
import random
import unicodedata

import pytest
import sacrebleu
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


CHINESE = "今天的天气非常好。", "今天的天气非常好啊。"
KHMER = "ថ្ងៃនេះអាកាសធាតុល្អណាស់។", "ថ្ងៃនេះអាកាសធាតុល្អ។"
JAPANESE = "今日は天気がいい。", "今日は天気がいいね。"
GERMAN = "Das Wetter ist heute gut.", "Das Wetter ist heute sehr gut."


@pytest.fixture
def evaluate(tmp_path, capsys):
    def evaluate(outputs, references, *flags):
        for name, content in {"out": outputs, **references}.items():
            (tmp_path / name).write_text(content + "\n", "utf-8")
        names = [f"--reference={tmp_path / name}" for name in references]
        assert (
            main(["evaluate", f"--hypotheses={tmp_path}/out", *names, "--format=json", *flags]) == 0
        )
        return json.loads(capsys.readouterr().out)

    return evaluate


@pytest.mark.parametrize(
    ("lines", "name", "flags", "tokenizer"),
    [
        *((CHINESE, name, [], "zh") for name in ("r.zho", "r.cmn_Hans", "r.zh.txt", "r", "r.tgt")),
        (CHINESE, "r.txt", ["--language=chinese"], "zh"),
        (CHINESE, "r.txt", ["--language=jpn"], "char"),
        (CHINESE, "r.ja.txt", [], "char"),
        (CHINESE, "r.zh", ["--tokenize=char"], "char"),
        (JAPANESE, "r.txt", [], "char"),
        (KHMER, "r.km", [], "char"),
        (KHMER, "r.txt", [], "char"),
        *(
            (GERMAN, name, [], "13a")
            for name in ("r.zh.de", "r.ja-de.ref", "r.ja.ref", "zh", "r.txt")
        ),
        (("He saw 東京 in May.", "He saw 東京 in June."), "r.txt", [], "13a"),
    ],
)
def test_the_language_is_known_by_any_name_or_by_its_script(
    lines, name, flags, tokenizer, evaluate
):
    found = evaluate(lines[0], {name: lines[1]}, *flags)
    assert (
        found["bleu"] == sacrebleu.corpus_bleu([lines[0]], [[lines[1]]], tokenize=tokenizer).score
    )
    assert f"|tok:{tokenizer}|" in found["signature"]


def test_a_blank_further_reference_is_absent(evaluate):
    outputs, gold = "a b c d\ne f g h", "a b c d x x x x x\ne f g h x x x x x"
    alone, both = (evaluate(outputs, {"a": gold} | more) for more in ({}, {"b": "\n"}))
    assert both == alone
    assert alone["bleu"] == pytest.approx(28.65, abs=0.01)
    assert evaluate(outputs, {"a": gold, "b": "\ne f"})["signature"].startswith("nrefs:var")


def test_blank_lines_at_the_end_do_not_lower_rouge(evaluate):
    assert evaluate("a b\n\n", {"r": "a b\n\n"}, "--rouge")["rougeL"] == 100


def test_the_signatures_say_that_accents_were_composed(evaluate):
    line = "Fünf süße Äpfel für Jürgen"
    found = evaluate(line, {"r.de": unicodedata.normalize("NFD", line)})
    assert found["bleu"] == pytest.approx(100)
    assert "|norm:nfc|" in found["signature"]
    assert "|norm:nfc|" in found["chrf_signature"]


def test_scores_summed_over_blocks_are_sacrebleus():
    rng = random.Random(0)
    outputs, first, second = ([pair[1] for pair in tiny.pairs(450, seed)] for seed in range(3))
    second = [line * (rng.random() < 0.5) for line in second]
    found = metrics.report(outputs, [first, second], DataConfig())
    gold = [first, [line or None for line in second]]
    assert found["bleu"] == sacrebleu.corpus_bleu(outputs, gold).score
    assert found["chrf"] == sacrebleu.corpus_chrf(outputs, gold).score


def test_a_lower_case_model_is_scored_without_case(corpus, tmp_path):
    for path in corpus.iterdir():
        (tmp_path / path.name).write_text(path.read_text("utf-8").title(), "utf-8")
    found = tiny.train(tmp_path, tmp_path / "run", {"recipe": "l2r", "vocab.lowercase": True})[
        "dev"
    ]
    outputs = (tmp_path / "run/l2r_dev_score/output.txt").read_text("utf-8").splitlines()
    gold = (corpus / "dev.de").read_text("utf-8").splitlines()
    assert found["chrf"] == sacrebleu.corpus_chrf(outputs, [gold]).score
    assert "case:lc" in found["signature"]


def test_a_summariser_chooses_its_weights_by_rouge(corpus, tmp_path):
    changes = {"recipe": "l2r", "data.task": "summarisation", "train.average": 1}
    dev = tiny.train(corpus, tmp_path, changes)["dev"]
    assert dev["rougeL"] == pytest.approx(max(tiny.curve(tmp_path, "l2r", "dev/score").values()))
