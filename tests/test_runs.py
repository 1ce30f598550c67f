"""Recipes in a workdir: what is stored, what is skipped, and what is refused."""

import json
import shutil

import numpy as np
import pytest
import sacrebleu
from etils import epath

import sbnmt_jax
from sbnmt_jax.data import pseudo
from sbnmt_jax.data.corpus import open_corpus
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.runs import recipes
from sbnmt_jax.runs.prepare import GOLD
from sbnmt_jax.runs.pseudo import Pseudo
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.opening import export, open_model
from sbnmt_jax.symbols import L2R, R2L
from tests import tiny

L2R_ONLY = {"recipe": "l2r"}


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "a copy")


def done(workdir, stage):
    return json.loads((workdir / stage / "done.json").read_text())


def test_every_stage_learns_and_is_scored(run):
    results = tiny.results(run)
    assert list(results["stages"]) == ["l2r", "r2l", "sb"]
    assert results["test"] == results["stages"]["sb"]["test"]
    assert len({stage["parameters"] for stage in results["stages"].values()}) == 1
    for stage in results["stages"]:
        losses = tiny.curve(run, stage)
        assert list(losses) == list(range(1, 25))
        assert losses[24] < losses[1] / 2
        best = max(tiny.curve(run, stage, "dev/score").values())
        assert results["stages"][stage]["dev"]["bleu"] >= best - 1e-4


def test_pseudo_references_are_the_stage_models_translations_as_text(run, corpus):
    sources = (corpus / "train.en").read_text().splitlines()
    for stage in ("l2r", "r2l"):
        shards = sorted((run / f"{stage}_pseudo").glob("*.txt"))
        rows = [
            row.split("\t") for shard in shards for row in shard.read_text("utf-8").splitlines()
        ]
        translations = sbnmt_jax.load(run, stage=stage).translate(sources)
        assert len(shards) == 3
        assert rows == [list(pair) for pair in zip(sources, translations, strict=True)]


def test_gold_is_never_its_own_partner(corpus):
    config = tiny.config(corpus)
    forward, backward, sb = recipes.two_pass(config)
    f, r = Pseudo(forward, L2R), Pseudo(backward, R2L)
    assert sb.variants == ((GOLD, r), (f, GOLD))
    six = recipes.six_triples(config)[-1].variants
    assert set(six) == {(a, b) for a in (GOLD, f, r) for b in (GOLD, f, r) if a != b}


def test_empty_and_runaway_pseudo_references_are_left_out_alone(run, tmp_path):
    tokenizer, folder = open_model(run)[0].vocabulary.target, epath.Path(tmp_path)
    pseudo.write_shard(folder, range(3), [("a", "eins"), ("b", ""), ("c", "eins " * 13)])
    for or_gold, rest in [(False, [[], []]), (True, [[6], [7]])]:
        assert pseudo.tokenise(folder, tokenizer, Sentences.of([[5], [6], [7]]), 15, or_gold) == 2
        stored = Sentences.open(folder, "target")
        assert [stored[i] for i in range(3)] == tokenizer.encode(["eins"]) + rest


def test_a_rerun_skips_everything_even_when_moved(copy, run, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moved = shutil.copytree(corpus, tmp_path / "moved")
    assert tiny.train(moved, copy.name, {"train.microbatch_tokens": 7}) == tiny.results(run)
    for stage in ("vocabulary", "l2r", "l2r_pseudo", "sb", "sb_test_score"):
        assert tiny.snapshot(copy / stage) == tiny.snapshot(run / stage)


@pytest.mark.parametrize(
    ("key", "value"),
    {
        "seed": 1,
        "recipe": "l2r",
        "warm_start": True,
        "vocab.size": 300,
        "data.max_length": 14,
        "data.lowercase_scores": True,
        "model.fusion_weight": 0.5,
        "train.learning_rate": 0.1,
        "search.alpha": 0.5,
        "pseudo.beam_size": 2,
    }.items(),
)
def test_a_changed_setting_is_refused_and_nothing_is_touched(key, value, copy, run, corpus):
    with pytest.raises(UserError, match=rf"(?s){key}\)? was .*--reuse"):
        tiny.train(corpus, copy, {key: value})
    assert tiny.snapshot(copy) == tiny.snapshot(run)


@pytest.mark.parametrize(
    ("split", "name"), [("train", "training"), ("dev", "dev"), ("test", "test")]
)
def test_changed_data_is_refused(split, name, copy, corpus, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    (data / f"{split}.de").write_bytes(b"x" + (corpus / f"{split}.de").read_bytes())
    with pytest.raises(UserError, match=f"the {name} data was"):
        tiny.train(data, copy)


def test_deleting_an_upstream_stage_does_not_hide_a_change(copy, corpus):
    for stage in ("l2r_pseudo", "r2l_pseudo"):
        shutil.rmtree(copy / stage)
    with pytest.raises(UserError, match="(?s)stage sb .*pseudo.beam_size"):
        tiny.train(corpus, copy, {"pseudo.beam_size": 2})


def test_a_new_workdir_reuses_just_the_matching_stages(run, corpus, tmp_path, caplog):
    tiny.train(corpus, tmp_path, {"pseudo.beam_size": 1}, reuse=[run])
    copied = {message.partition(":")[0] for message in caplog.messages if "copied" in message}
    scores = {f"{stage}_{split}_score" for stage in ("l2r", "r2l") for split in ("dev", "test")}
    assert copied == {"vocabulary", "corpus", "l2r", "r2l"} | scores


@pytest.mark.parametrize("in_a_run", [False, True])
def test_a_folder_of_other_things_is_not_written_over(in_a_run, run, corpus, tmp_path):
    if in_a_run:
        shutil.copy(run / "run.json", tmp_path)
    data = shutil.copytree(corpus, tmp_path / "corpus")
    with pytest.raises(UserError, match="not a run"):
        tiny.train(data, tmp_path)
    assert tiny.snapshot(data) == tiny.snapshot(corpus)


@pytest.mark.parametrize("further", ["refB", "ref-B", "ref.C"])
def test_further_test_sets_and_references_are_scored(further, copy, corpus, tmp_path):
    data = shutil.copytree(corpus, tmp_path / "data")
    shutil.copy(data / "test.en", data / "news.en")
    shutil.copy(data / "test.de", data / "news.de")
    shutil.copy(copy / "sb_test_score/output.txt", data / f"news.{further}.de")
    news = tiny.train(data, copy, {"data.extra_tests": "news"})["news"]
    assert news["chrf"] == pytest.approx(100)
    assert news["signature"].startswith("nrefs:2")


def test_a_tiny_corpus_without_dev_or_test_and_with_bad_pairs(tmp_path, caplog):
    data = tiny.write_corpus(tmp_path / "data", train=5, dev=0, test=0)
    for suffix, more in {"en": "\n" + "one " * 16 + "\n", "de": "eins\neins\n"}.items():
        (data / f"train.{suffix}").write_bytes(
            (data / f"train.{suffix}").read_bytes() + more.encode()
        )
    results = tiny.train(data, tmp_path / "run", L2R_ONLY | {"train.steps": 2})
    assert "dev" in results
    assert "test" not in results
    assert done(tmp_path / "run", "corpus") == {"kept": 4, "empty": 1, "too_long": 1}
    for said in ("1 training pairs are held out", "1 with an empty side", "not vocab.size=400"):
        assert said in caplog.text


def test_held_out_pairs_are_not_trained_on_and_dev_pairs_are_never_dropped(tmp_path):
    for suffix in ("en", "de"):
        (tmp_path / f"train.{suffix}").write_text("".join(f"{i}\n" for i in range(50)))
        (tmp_path / f"test.{suffix}").write_text("\n" + "long " * 99)
    corpus = open_corpus(tiny.config(tmp_path).data)
    dev, kept = corpus.test_set("dev").sources, [source for source, _ in corpus.training_pairs()]
    assert (len(dev), sorted(map(int, dev + kept))) == (5, list(range(50)))
    assert len(corpus.test_set("test").sources) == 2


@pytest.mark.parametrize("distinct", [2, 20, 150])
def test_no_copy_of_a_held_out_source_is_trained_on(distinct, tmp_path):
    (tmp_path / "train.en").write_text(
        "".join(f"{'aA'[i % 7 % 2]} {i % distinct}\n" for i in range(299))
    )
    (tmp_path / "train.de").write_text("".join(f"{i}\n" for i in range(299)))
    corpus = open_corpus(tiny.config(tmp_path).data)
    dev = {source.lower() for source in corpus.test_set("dev").sources}
    kept = [source.lower() for source, _ in corpus.training_pairs()]
    assert dev
    assert not dev & set(kept)
    assert len(dev | set(kept)) == distinct
    assert len(kept) >= 149


def test_the_overlap_with_training_is_logged_and_stored(run, corpus, tmp_path, caplog):
    trained, test = (
        (corpus / f"{split}.en").read_text().splitlines() for split in ("train", "test")
    )
    seen = sum(source in trained for source in test)
    assert 0 < tiny.results(run)["test"]["seen_in_training"] == seen < 16
    tiny.prepare(corpus, tmp_path)
    assert f"test: {seen} of 16 sources are also training sources" in caplog.text


def test_filtering_out_every_pair_names_the_setting_and_can_be_mended(tmp_path):
    for suffix in ("en", "de"):
        (tmp_path / f"train.{suffix}").write_text("a b c d e f\n" * 9)
    with pytest.raises(UserError, match="Raise data.max_length"):
        tiny.train(tmp_path, tmp_path / "run", {"data.max_length": 4})
    with pytest.raises(UserError, match="not finite"):  # It now gets as far as training.
        tiny.train(tmp_path, tmp_path / "run", {"train.learning_rate": 1e30})


def test_early_stopping(corpus, tmp_path):
    frozen = {"train.learning_rate": 0, "train.patience": 2, "train.eval_every": 3}
    assert tiny.train(corpus, tmp_path, L2R_ONLY | frozen)["stages"]["l2r"]["steps"] == 9


def test_init_from_starts_from_an_exported_model_on_other_data(run, tmp_path):
    export(run, tmp_path / "model", "l2r")
    data = tiny.write_corpus(tmp_path / "data", train=60)
    changes = L2R_ONLY | {"init_from": tmp_path / "model"}
    with pytest.raises(UserError, match="--config.model.width=16"):
        tiny.train(data, tmp_path / "run", changes | {"model.width": 32})
    with pytest.raises(UserError, match="--config.vocab.size=400"):
        tiny.train(data, tmp_path / "run", changes | {"vocab.size": 300})
    with pytest.raises(UserError, match="another vocabulary than vocab.source_model"):
        tiny.train(data, tmp_path / "run", changes | {"vocab.source_model": data / "dev.en"})
    tiny.train(data, tmp_path / "run", changes)
    assert tiny.curve(tmp_path / "run", "l2r")[1] < tiny.curve(run, "l2r")[1] / 2
    assert tiny.snapshot(tmp_path / "run/vocabulary") != tiny.snapshot(run / "vocabulary")
    theirs, ours = (open_model(path)[0].vocabulary.source.model for path in (run, tmp_path / "run"))
    assert theirs == ours


def test_starting_weights_that_match_nothing_are_named(run, corpus, tmp_path, caplog):
    changes = {"model.fusion": "gate", "train.steps": 1}
    tiny.train(corpus, tmp_path / "gated", changes | {"init_from": run})
    assert "so random: decoder.layer_0.self_attention.gate.kernel." in caplog.text
    tiny.train(corpus, tmp_path / "l2r", L2R_ONLY | changes | {"init_from": tmp_path / "gated"})
    assert "not used: decoder.layer_0.self_attention.gate.kernel." in caplog.text


def test_segmented_text_with_separate_vocabularies_and_an_existing_model(run, corpus, tmp_path):
    for path in corpus.iterdir():
        (tmp_path / path.name).write_text(path.read_text("utf-8").replace("ei", "e@@ i"), "utf-8")
    changes = {"vocab.shared": False, "vocab.kind": "word", "data.joiner": "@@"}
    changes |= L2R_ONLY | {"vocab.source_model": run / "vocabulary/source.model"}
    results = tiny.train(tmp_path, tmp_path / "run", changes)
    blueprint, params = open_model(tmp_path / "run")
    assert blueprint.vocabulary.source.model == (run / "vocabulary/source.model").read_bytes()
    assert len(params["source_embedding"]) != len(params["embedding"])
    assert "e@@" in blueprint.vocabulary.target.words()
    outputs = (tmp_path / "run/l2r_test_score/output.txt").read_text("utf-8")
    assert "@@ " not in outputs
    expected = sacrebleu.corpus_chrf(
        outputs.splitlines(), [(corpus / "test.de").read_text("utf-8").splitlines()]
    )
    assert results["test"]["chrf"] == expected.score


@pytest.mark.parametrize("header", ["", "3 16\n"])
def test_embeddings_start_from_word_vectors(header, corpus, tmp_path, caplog):
    vectors = dict(
        zip(["one", "unseen", "two"], np.random.default_rng(0).normal(size=(3, 16)), strict=True)
    )
    lines = [" ".join([word, *map(str, vector)]) + " \n" for word, vector in vectors.items()]
    (tmp_path / "vectors.txt").write_text(header + "".join(lines))
    changes = {"train.source_vectors": tmp_path / "vectors.txt", "train.learning_rate": 0}
    changes |= L2R_ONLY | {"train.steps": 1}
    tiny.train(corpus, tmp_path / "run", changes)
    blueprint, params = open_model(tmp_path / "run")
    ids = blueprint.vocabulary.source.words()
    factors = [params["embedding"][ids[word]] / vectors[word] for word in ("one", "two")]
    np.testing.assert_allclose(factors, np.mean(factors), rtol=1e-4)
    assert f"2 of {len(params['embedding'])} subwords found" in caplog.text
    with pytest.raises(UserError, match="model.width=16"):
        tiny.train(corpus, tmp_path / "wider", changes | {"model.width": 32})


def test_chinese_in_and_out(tmp_path):
    data = tiny.write_corpus(tmp_path / "data")
    digits = dict(zip(tiny.WORDS, "一二三四五", strict=True))
    for path in data.glob("*.en"):
        lines = ["".join(map(digits.get, line.split())) for line in path.read_text().splitlines()]
        path.with_suffix(".zh").write_text("\n".join(lines), "utf-8")
        path.with_suffix(".zh_TW").write_text("\n".join(lines), "utf-8")
    changes = L2R_ONLY | {"data.source": "zh_TW", "data.target": "zh", "vocab.size": 300}
    results = tiny.train(data, tmp_path / "run", changes)
    assert "tok:zh" in results["test"]["signature"]
    (output,) = sbnmt_jax.load(tmp_path / "run").translate(["一二。三四。" * 9])
    assert set(output) & set(digits.values())
