"""`sbnmt compare`, against sacreBLEU's own test and against cases worked by hand."""

import base64
import json
import random
import re
import shutil
from xml.etree import ElementTree

import pytest
import sacrebleu
from etils import epath
from sacrebleu.significance import PairedTest

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.reports import analyses, trials
from sbnmt_jax.reports.systems import Member, systems_of
from sbnmt_jax.storage.opening import open_model
from tests import tiny

GOLD = [f"{target} und {target} ." for _, target in tiny.pairs(60)]


def spoilt(share, seed):
    rng = random.Random(seed)
    return [" ".join(w if rng.random() > share else "x" for w in line.split()) for line in GOLD]


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(*arguments, code=0, **texts):
        for name, lines in {"gold": GOLD, **texts}.items():
            (tmp_path / name).write_text("\n".join(lines) + "\n", "utf-8")
        assert main(["compare", *map(str, arguments)]) == code
        if code == 0:
            found = json.loads((tmp_path / "comparison/comparison.json").read_text("utf-8"))
            return found | {"by_name": {system["name"]: system for system in found["systems"]}}
        return None

    return compare


def test_intervals_and_p_are_sacrebleus_and_seeds_are_averaged(compare, capsys):
    texts = {"a": spoilt(0.2, 0), "b": spoilt(0.17, 1), "second": spoilt(0.3, 2)}
    arguments = ["a", "b", "twin=a", "both=a", "both=b", "--reference=gold", "--reference=second"]
    found = compare(*arguments, **texts)
    a, b, twin, both = found["systems"]
    metric = {"BLEU": sacrebleu.BLEU(references=[GOLD, texts["second"]])}
    pairs = [("a", texts["a"]), ("b", texts["b"])]
    expected = PairedTest(pairs, metric, None, test_type="bs", n_samples=1000)()[1]["BLEU"]
    for ours, theirs in zip((a, b), expected, strict=True):
        assert (ours["score"], ours["margin"]) == pytest.approx((theirs.score, theirs.ci), abs=1e-3)
    assert b["p"]["a"] == pytest.approx(expected[1].p_value)
    assert 0.01 < b["p"]["a"] < 0.9
    assert twin["p"]["a"] == 1
    assert both["score"] == pytest.approx((a["score"] + b["score"]) / 2)
    assert both["seeds"] == [a["score"], b["score"]]
    assert f"{b['score']:.2f} ± {b['margin']:.2f}" in capsys.readouterr().out


def test_the_page_stands_alone_and_text_stays_text(compare, tmp_path):
    hostile = ["<script>alert(1)</script> =1+1", *GOLD[1:]]
    found = compare("<b>$好$=a", "gold", "--reference=gold", "--rouge", a=hostile)
    assert found["metric"] == "rougeL"
    assert found["by_name"]["gold"]["score"] == 100
    assert [sentence["line"] for sentence in found["differences"]] == [1]
    page = (tmp_path / "comparison/report.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; =1+1" in page
    assert "<script" not in page
    assert "<b>$" not in page
    links = re.findall(r'(?:src|href)="(.*?)"', page)
    assert len(links) == 5
    for link in links:
        image = ElementTree.fromstring(
            base64.b64decode(link.removeprefix("data:image/svg+xml;base64,"))
        )
        assert "<b>$好$" in image.itertext()


def test_a_run_gives_its_models_and_the_control(compare, run, corpus):
    found = compare(run, "--beam_sizes=2,4")["by_name"]
    assert list(found) == ["l2r", "r2l", "sb", "sb, future off"]
    for name, results in tiny.results(run)["stages"].items():
        assert found[name]["score"] == pytest.approx(results["test"]["bleu"])
        assert found[name]["parameters"] == results["parameters"]
        assert found[name]["training_tokens_per_second"] > 0
    assert (found["l2r"]["won_by_l2r"], found["r2l"]["won_by_r2l"]) == (100, 100)

    sources, gold = ((corpus / f"test.{s}").read_text("utf-8").splitlines() for s in ("en", "de"))
    for score, settings in [
        (found["sb"]["by_beam"]["2"], {"beam_size": 2}),
        (found["sb, future off"]["score"], {"fusion": lambda history, future, weight: history}),
    ]:
        outputs = sbnmt_jax.load(run, **settings).translate(sources)
        assert score == pytest.approx(sacrebleu.corpus_bleu(outputs, [gold]).score)


def test_the_plain_search_of_a_model_tuned_to_int8_has_float32_weights(run, monkeypatch):
    seen, (blueprint, params) = set(), open_model(run, "l2r")

    def search(self, lines):
        seen.add((self.config.model.dtype, self._params["embedding"].rows.dtype.name))
        return []

    monkeypatch.setattr(trials.Translator, "search", search)
    fastest = blueprint.changed(model={"dtype": "fastest"})
    trials.trials_of(Member(epath.Path(run), "l2r"), fastest, params, [], [])
    assert seen == {("fastest", "int8"), ("auto", "float32")}


def test_stages_that_differ_only_in_seed_are_one_system(run, corpus, tmp_path):
    changes = {"copy": {}, "seed": {"seed": 1}, "short": {"search.alpha": 0.5}}
    for name, change in changes.items():
        tiny.train(corpus, tmp_path / name, {"recipe": "l2r"} | change, reuse=[run])
    found = systems_of([str(run / "l2r"), *(str(tmp_path / name) for name in changes)])
    assert {name: [m.path for m in members] for name, members in found.items()} == {
        f"{run.name}/l2r": [run, tmp_path / "seed"],
        "short/l2r": [tmp_path / "short"],
    }


def test_punctuation_is_no_word(compare):
    gold = ["„a b c d e f g h i j“."] * 3
    (found,) = compare("a", "--reference=b", a=["a b c d e f x x x x."] * 3, b=gold)["systems"]
    assert (found["first_four"], found["last_four"]) == (100, 0)
    assert found["by_position"] == [100] * 6 + [0] * 4


def test_a_systems_cost_includes_its_upstream_stages(compare, run, tmp_path, capsys):
    assert main(["export", f"--workdir={run}", f"--output={tmp_path / 'export'}"]) == 0
    found = compare(run, "export", "--beam_sizes=")["by_name"]
    costs = {name: (row["training_steps"], row["training_tokens"]) for name, row in found.items()}
    assert costs["l2r"] == (24, 24 * 128)
    assert costs["sb"] == costs["export"] == (3 * 24, (1 + 1 + 2) * 24 * 128)
    assert "72 steps, 12,288 tokens" in capsys.readouterr().out


def test_given_references_are_unsegmented_as_the_runs_were(compare, run, corpus, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    stored = (copy / "run.json").read_text()
    (copy / "run.json").write_text(stored.replace('"joiner": ""', '"joiner": "@@"'))
    segmented = (corpus / "test.de").read_text("utf-8").replace("ei", "e@@ i").splitlines()
    flags = [f"--source={corpus}/test.en", "--reference=ref", "--beam_sizes="]
    found = compare("run/sb", *flags, ref=segmented)["by_name"]["sb"]
    assert found["chrf"] == pytest.approx(tiny.results(run)["test"]["chrf"])


def test_a_run_is_compared_on_its_own_data_or_not_at_all(
    compare, run, corpus, tmp_path, monkeypatch, capsys
):
    shutil.copytree(corpus, tmp_path / "first/data")
    tiny.write_corpus(tmp_path / "data", test=9)
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "first")
        tiny.train("data", "run", {"recipe": "l2r"}, reuse=[run])
    assert compare("first/run", "--beam_sizes=")["sentences"] == 16
    (tmp_path / "first").rename(tmp_path / "moved")
    compare("moved/run", "--beam_sizes=", code=1)
    assert "Give the test set as" in capsys.readouterr().err
    shutil.copytree(corpus, tmp_path / "data", dirs_exist_ok=True)
    assert compare("moved/run", "--beam_sizes=")["sentences"] == 16


@pytest.mark.parametrize("change", [{"train.cpu_devices": 2}, {"train.microbatch_tokens": 16}])
def test_runs_that_differ_only_in_how_they_ran_are_both_rows(change, run, corpus, tmp_path):
    tiny.train(corpus, tmp_path, {"recipe": "l2r"} | change)
    found = systems_of([str(run / "l2r"), str(tmp_path)])
    assert [[member.path for member in group] for group in found.values()] == [[run], [tmp_path]]


@pytest.mark.parametrize("name", ["report.html", "comparison.json"])
def test_only_a_comparisons_own_files_are_replaced(name, compare, tmp_path):
    for _ in range(2):
        compare("gold", "--reference=gold")
    (tmp_path / "comparison" / name).write_text("<!doctype html> Somebody else's")
    before = tiny.snapshot(tmp_path / "comparison")
    compare("gold", "--reference=gold", code=1)
    assert tiny.snapshot(tmp_path / "comparison") == before


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["short", "--reference=gold"], "has 60 lines"),
        (["nothing", "--reference=gold"], "not a run"),
        (["gold"], "Give --reference"),
        (["gold", "--reference=gold", "--output=gold"], "is a file"),
        (["RUN", "--reference=gold"], "Give --source"),
        (["RUN", "--split=train"], "dev, test"),
        (["RUN", "--beam_sizes=3"], "Try 4"),
    ],
)
def test_bad_arguments_get_a_message(arguments, hint, compare, run, capsys):
    compare(*(run if word == "RUN" else word for word in arguments), code=1, short=GOLD[:5])
    assert hint in capsys.readouterr().err


def test_the_analyses_on_a_worked_case():
    references, outputs = [list("abcdefghij"), list("ab")], [list("axcdefgyhij"), []]
    assert analyses.edge_accuracy(outputs, references, last=False) == pytest.approx(100 * 3 / 6)
    assert analyses.edge_accuracy(outputs, references, last=True) == pytest.approx(100 * 3 / 6)
    # The second reference has a word in the third tenth, and one in the eighth.
    found = analyses.accuracy_by_position([list("axcdefghiy"), []], references)
    assert found == [100, 0, 50, 100, 100, 100, 100, 50, 100, 0]
    groups = analyses.length_groups([9, 1, 2, 2, 7, 5], count=2)
    assert {label: members.tolist() for label, members in groups.items()} == {
        "1–2": [1, 2, 3],
        "5–9": [0, 4, 5],
    }
