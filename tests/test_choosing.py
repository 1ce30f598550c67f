"""Joined candidates, MBR, forced starts and ends, one direction alone, and ensembles."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
import sacrebleu
from etils import epath
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.cli import main
from sbnmt_jax.data.tokenizer import Tokenizer, Vocabulary
from sbnmt_jax.inference import affixes, candidates
from sbnmt_jax.inference.preparation import Preparation
from sbnmt_jax.inference.search_inputs import limit_of
from sbnmt_jax.inference.translator import Translator
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage import model_folder
from sbnmt_jax.storage.opening import open_model
from tests import oracle, tiny

LINES = [source for source, _ in tiny.pairs(16, seed=5)]


@pytest.fixture(scope="module")
def model(run):
    return sbnmt_jax.load(run)


def penalty(length):
    return (5 + length) / 6


def assert_found_by(slow_of, translations, blueprint, direction, opening=""):
    """`slow_of(source)` is the model that the list-based search is given."""
    target = blueprint.vocabulary.target
    forced = target.encode([opening])[0][:: -1 if direction == oracle.R2L else 1]
    for translation in translations[:4]:
        (source,) = blueprint.vocabulary.encode_sources([translation.source])
        limit = limit_of(blueprint, len(source))
        guard = (2, target.runs.tolist())
        found = oracle.search(
            slow_of(source), [direction], 4, limit, penalty, True, 1, guard, forced
        )
        assert [h.text for h in translation.hypotheses] == [target.decode(f[2]) for f in found]
        assert_allclose([h.score for h in translation.hypotheses], [f[0] for f in found], atol=1e-4)


def test_joins_are_every_cut_at_a_shared_subword_in_a_like_place():
    rng = np.random.default_rng(0)
    for _ in range(200):
        left, right = tiny.sentences(rng, 2, vocab=9, longest=12)
        places = itertools.product(range(len(left)), range(len(right)))
        near = [(i, j) for i, j in places if abs(i / len(left) - j / len(right)) < 0.2]
        expected = {(*left[:i], *right[j:]) for i, j in near if left[i] == right[j]}
        assert set(candidates.joins([left], [right])) == expected


def test_joined_candidates_are_ranked_with_the_others_by_both_directions(model):
    plain, joined = (model.search(LINES, 4, rescore=True, join=on) for on in (False, True))
    assert any(h.direction == "both" for line in joined for h in line.hypotheses)
    for before, after in zip(plain, joined, strict=True):
        texts, scores, _ = zip(*after.hypotheses, strict=True)
        pairs = model.score([after.source] * len(texts), texts)
        expected = [sum(pair.totals.values()) / penalty(len(pair.tokens)) for pair in pairs]
        assert_allclose(scores, sorted(expected, reverse=True), rtol=1e-4)
        assert scores[0] >= before.hypotheses[0].score - 1e-4


def test_mbr_orders_the_list_by_expected_chrf(model):
    plain, chosen = (model.search(LINES, 4, mbr=on) for on in (False, True))
    for before, after in zip(plain, chosen, strict=True):
        assert sorted(before.hypotheses) == sorted(after.hypotheses)
        gains = [
            sum(np.exp(r.score) * sacrebleu.sentence_chrf(h.text, [r.text]).score for r in others)
            for others in [before.hypotheses]
            for h in after.hypotheses
        ]
        assert_allclose(gains, sorted(gains, reverse=True), rtol=1e-6)
    assert model.translate(LINES, mbr=True) == [line.text for line in chosen]
    assert [line.text for line in plain] != [line.text for line in chosen]


@pytest.mark.parametrize(
    ("options", "direction", "opening"),
    [
        ({"direction": "r2l"}, oracle.R2L, ""),
        ({"prefixes": ["zwei zwei zwei zwei"] * 16}, oracle.L2R, "zwei zwei zwei zwei"),
        ({"suffixes": ["eins fünf"] * 16}, oracle.R2L, "eins fünf"),
    ],
)
def test_one_direction_equals_the_list_based_search(options, direction, opening, run):
    blueprint, params = open_model(run)
    blueprint = blueprint.changed(search={"max_extra": 4})
    found = Translator(blueprint, params).search(LINES, 4, **options)

    def slow(source):
        return oracle.model(params, blueprint.config.model, None, source)

    assert_found_by(slow, found, blueprint, direction, opening)


def test_every_hypothesis_has_both_affixes_and_other_lines_are_as_ever(run, tmp_path, capsys):
    rng, words = np.random.default_rng(0), [*tiny.WORDS.values(), ""]
    prefixes, suffixes = (rng.choice(words, len(LINES)).tolist() for _ in range(2))
    prefixes[0] = suffixes[0] = ""
    for name, lines in {"input": LINES, "prefixes": prefixes, "suffixes": suffixes}.items():
        (tmp_path / name).write_text("\r\n".join(lines) + "\r\n", "utf-8-sig")
    flags = [f"--{name}={tmp_path / name}" for name in ("input", "prefixes", "suffixes")]
    command = ["decode", f"--workdir={run}", "--nbest=4", "--format=jsonl", "--max_length=6"]
    assert main([*command, *flags]) == main([*command, flags[0]]) == 0
    records = list(map(json.loads, capsys.readouterr().out.splitlines()))
    for record, prefix, suffix in zip(records, prefixes, suffixes, strict=False):
        texts = [hypothesis["text"] for hypothesis in record["nbest"]]
        assert len(texts) > 1
        assert all(text.startswith(prefix) and text.endswith(suffix) for text in texts)
    assert records[0]["text"] == records[len(LINES)]["text"]


@pytest.mark.parametrize(
    ("prefix", "suffix", "expected"),
    [
        ("Ein", "aus.", ["Ein…", "…", "…aus."]),
        ("Eins. Zwei", "da. Drei.", ["Eins.", "Zwei…da.", "Drei."]),
        ("Eins. Zwei. Drei. Vier", "da. Fünf.", ["Eins.", "Zwei.", "Drei. Vier…da. Fünf."]),
        ("", "da. Eins. Zwei. Drei.", ["…da. Eins.", "Zwei.", "Drei."]),
    ],
)
def test_the_sentences_of_an_affix_go_to_those_of_its_line(prefix, suffix, expected):
    pieces = Preparation("en", "de", True, True, bool).pieces("One. Two. Three.", prefix, suffix)
    assert [p.prefix + "…" * (not p.copied) + p.suffix for p in pieces] == expected


@pytest.mark.parametrize(("suffix", "whole"), [("!", "eins!"), ("好", "eins好"), ("a", "eins a")])
def test_a_suffix_has_a_space_before_it_only_where_text_would(suffix, whole, run):
    blueprint = open_model(run)[0]
    forced = affixes.encode(blueprint, "eins", suffix, 5)
    assert blueprint.vocabulary.target.decode([*forced.prefix, *forced.suffix]) == whole


@pytest.mark.parametrize(
    ("stage", "options", "hint"),
    [
        ("l2r", {"suffixes": ["eins"]}, "both directions"),
        ("sb", {"prefixes": ["eins"], "direction": "r2l"}, "--direction"),
        ("sb", {"prefixes": ["eins", "zwei"]}, "line for line"),
        ("sb", {"prefixes": "eins"}, "list of lines"),
        ("sb", {"prefixes": ["eins " * 9]}, "--max_length"),
        ("l2r", {"direction": "r2l"}, "this model writes l2r"),
        ("l2r", {"join": True}, "both directions"),
        ("sb", {"top_k": 2, "temperature": 0}, "temperature"),
        ("sb", {"beams": 2}, "search.beam_size"),
    ],
)
def test_what_cannot_be_honoured_is_refused(stage, options, hint, run):
    with pytest.raises(UserError, match=hint):
        sbnmt_jax.load(run, stage=stage).translate(["one"], **options)


def test_an_ensemble_searches_and_scores_by_the_mean_probability(run):
    folders = [run, run / "l2r/model"]
    members, ensemble = list(map(open_model, folders)), sbnmt_jax.load(folders)

    def slow(source):
        return oracle.Ensemble(*(oracle.model(p, b.config.model, None, source) for b, p in members))

    found = ensemble.search(LINES, 4)
    assert_found_by(slow, found, members[0][0], oracle.L2R)
    for line, pair in zip(found, ensemble.score(LINES, [f.text for f in found]), strict=True):
        total = line.hypotheses[0].score * penalty(len(pair.tokens))
        assert pair.totals == {"l2r": pytest.approx(total, rel=1e-4)}


def test_models_that_do_not_go_together_are_refused(run, corpus, tmp_path, capsys):
    blueprint, params = open_model(run)
    source = blueprint.vocabulary.source
    other = Tokenizer(source.model.replace(b"eins", b"eine"))
    changed = dataclasses.replace(blueprint, vocabulary=Vocabulary(other, other))
    model_folder.save(epath.Path(tmp_path), changed, params)
    for folders, hint in [
        ([run, tmp_path], "vocabularies differ"),
        ([run / "l2r/model", run / "r2l/model"], "share no direction"),
    ]:
        flags = [f"--workdir={folder}" for folder in folders]
        assert main(["decode", *flags, f"--input={corpus}/test.en"]) == 1
        assert hint in capsys.readouterr().err
