"""From both ends to the middle: its batches, its search against an oracle, and its recipes."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sbnmt_jax.data.batches import assemble
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import pack
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.inference.loaded import LoadedModel
from sbnmt_jax.inference.tracer import trace
from sbnmt_jax.models.names import SYSTEMS
from sbnmt_jax.runs import recipes
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.search import halves, strategies
from sbnmt_jax.search.beam import Sources, beam_search
from sbnmt_jax.search.constraints import Length
from sbnmt_jax.storage.opening import open_model
from sbnmt_jax.symbols import L2R, R2L, shares
from tests import oracle, tiny
from tests.oracle import EOS
from tests.test_search import (
    BOTH,
    PENALTIES,
    as_lists,
    assert_same,
    compiled,
    fixed,
    one_source,
    search_of,
)

LINES = [source for source, _ in tiny.pairs(16, seed=5)]


def meeting(vocab, beam, least=1, blank=()):
    search = search_of(BOTH, vocab, beam, blank=blank)
    banned, _, visible = search.allow
    allow = (banned, Length(np.array(shares(least))), halves.VisibleInEither(visible.blank))
    return search.replace(
        choose=halves.best_pairs, allow=allow, halves=halves.Halves(visible.blank)
    )


@pytest.fixture(scope="module")
def model(run):
    """The SB weights, searched as if they had learnt halves."""
    blueprint, params = open_model(run)
    return LoadedModel(dataclasses.replace(blueprint, system=SYSTEMS["meet"]), params)


def test_each_stream_has_its_half_and_reads_only_what_was_written():
    targets = [[4], [5, 6], [7, 8, 9], [10, 11, 12, 13]]
    both = Sentences.of(targets)
    examples = Examples(both, [[both, both]], (L2R, R2L), tiny.SPECIAL, halves=True)
    rows = pack(*examples.lengths(), np.random.default_rng(0), (16, 8, 4))
    batch = assemble(examples, rows, np.arange(1))
    found = sorted(
        (batch.targets[0][:, own].tolist(), batch.inputs[0][:, own].tolist())
        for own in (batch.segments[0] == segment for segment in range(1, 5))
    )
    assert found == [
        ([[4], [EOS]], [[2], [3]]),
        ([[5, EOS], [6, EOS]], [[2, 5], [3, 6]]),
        ([[7, 8], [9, EOS]], [[2, 7], [3, 9]]),
        ([[10, 11, EOS], [13, 12, EOS]], [[2, 10, 11], [3, 13, 12]]),
    ]


@pytest.mark.parametrize(
    ("settings", "pairs", "rows"),
    [({"fuse": "matrix"}, 3, 3), ({"vocab": 6, "architecture": "lstm"}, 1, 8)],
)
def test_the_search_equals_the_list_based_one(settings, pairs, rows):
    model, seen = tiny.model(**settings), set()
    for seed, least in enumerate([1, 1, 2, 3, 1, 1]):
        params = tiny.random_params(model, seed)
        params["embedding"][EOS] *= 1 + seed
        sources = tiny.sentences(np.random.default_rng(seed), 8, model.target_vocab)
        limits = np.int32([len(source) + least - 1 + seed % 4 for source in sources])
        queue = Sources(tiny.batch(sources, sources).source, limits)
        search = meeting(model.target_vocab, 2 * pairs, least)
        lists = as_lists(compiled(model, params, queue, search, 6, rows))
        for source, limit, found in zip(sources, limits, lists, strict=True):
            slow = tiny.slow(params, source, **settings)
            assert_same(found, oracle.meet(slow, pairs, limit, PENALTIES[strategies.gnmt], least))
            seen |= {(len(words) % 2, len(words) == limit) for _, _, words in found}
    assert len(seen) == 4, "Both odd and even lengths should end by choice and at the limit."


@pytest.mark.parametrize(("end", "limit"), [(0.6, 4), (1e-6, 4), (1e-6, 3)])
def test_no_output_is_blank(end, limit):
    decoder = fixed([0.1, end, 0.1, 0.1, 0.3, 0.001])
    (found,) = as_lists(beam_search(decoder, one_source(limit), meeting(6, 4, blank=[4]), 3))
    assert found and all(5 in words for _, _, words in found)


def test_score_and_the_picture_agree_with_the_search(model):
    sources, blueprint = model.source_tokenizer.encode(LINES), model._blueprint
    lists = model._chooser(sources, 2)
    for source, hypotheses in zip(sources, lists, strict=True):
        for tokens, score, direction in hypotheses:
            (scored,) = model._chooser.scorer([source], [tokens])
            steps = 2 * (len(tokens) // 2 + 1)
            assert len(scored[direction]) == len(tokens) + 1
            assert_allclose(sum(scored["both"]) / ((5 + steps) / 6), score, rtol=1e-4)
    left, right = trace(blueprint, model.params, sources[0])
    assert [t for t in left.tokens + right.tokens[::-1] if t != EOS] == lists[0][0].tokens
    assert left.steps[-1].future == [oracle.R2L, *right.tokens[:-1]]


def test_every_hypothesis_has_its_affixes_however_long(model):
    affixes = [("eins", ""), ("", "zwei"), ("fünf vier eins eins", "drei"), ("eins", "eins " * 4)]
    prefixes, suffixes = zip(*affixes, strict=True)
    found = model.search(["one two three"] * 4, 2, prefixes=prefixes, suffixes=suffixes)
    for (prefix, suffix), line in zip(affixes, found, strict=True):
        assert line.hypotheses
        for text, *_ in line.hypotheses:
            assert text.startswith(prefix) and text.endswith(suffix.strip())


@pytest.mark.parametrize("setting", [{"rescore": True}, {"direction": "l2r"}, {"top_k": 3}])
def test_what_needs_a_whole_sentence_from_one_direction_is_refused(setting, model):
    with pytest.raises(UserError, match="half a sentence"):
        model.translate(["one"], **setting)


def test_a_recipes_own_defaults_give_way_to_the_config(corpus):
    def own(recipe, changes):
        config = tiny.config(corpus, changes)
        teacher, pupil = (stage.config(config) for stage in recipe(config))
        return teacher.search.beam_size, pupil.search.beam_size, pupil.model.fusion_weight

    assert own(recipes.student, {}) == (4, 1, 0.1)
    assert own(recipes.student, {"stages.student.search.beam_size": 4}) == (4, 4, 0.1)
    assert own(recipes.meet, {}) == (4, 4, 1)
    assert own(recipes.meet, {"model.fusion_weight": 0}) == (4, 4, 0)


def test_a_student_of_another_depth_learns_its_teachers_outputs(run, corpus, tmp_path):
    changes = {"recipe": "student", "teacher.recipe": "two_pass"}
    changes |= {"stages.student.model.decoder_layers": 2, "stages.student.train.steps": 1}
    tiny.train(corpus, tmp_path, changes, reuse=[run])
    shards = sorted((tmp_path / "sb_outputs").glob("*.txt"))
    rows = [row.split("\t") for path in shards for row in path.read_text("utf-8").splitlines()]
    sources, outputs = map(list, zip(*rows, strict=True))
    assert outputs == LoadedModel(*open_model(run)).translate(sources, rescore=True)
    blueprint, _ = open_model(tmp_path)
    assert (blueprint.directions, blueprint.search.beam_size) == ((L2R,), 1)
