"""Samples against the probabilities of the NumPy model."""

import collections
import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import sbnmt_jax
from sbnmt_jax.inference.overrides import with_search
from sbnmt_jax.search.beam import Sources
from sbnmt_jax.search.sampling import KEYS, Draw, likeliest
from sbnmt_jax.storage.opening import open_model
from tests import oracle, tiny
from tests.oracle import EOS, L2R
from tests.test_search import as_lists, compiled, search_of

LINES = [source for source, _ in tiny.pairs(16, seed=5)]


def chances(logits, allowed, temperature, top_k, top_p):
    ranked = sorted(allowed, key=lambda token: -logits[token])[:top_k]
    p = np.exp(oracle.log_softmax(logits[ranked] / temperature))
    p[np.cumsum(p) - p >= top_p] = 0
    return collections.defaultdict(float, zip(ranked, p / p.sum(), strict=True))


def test_frequencies_are_the_models_probabilities():
    model, count = tiny.model(vocab=8, fuse=None), 6000
    params = tiny.random_params(model, 3)
    slow = tiny.slow(params, [5], fuse=None)
    keys = np.random.default_rng(0).integers(0, 2**32, (count, 2), np.uint32)
    queue = Sources(np.tile(np.int32([5, EOS]), (count, 1)), np.full(count, 2), {KEYS: keys})
    search = search_of((L2R,), 8, beam=1)
    for settings in [(1.0, 8, 1.0), (2.5, 3, 1.0), (0.7, 8, 0.8)]:
        drawing = search.replace(allow=(*search.allow, Draw(*settings)))
        found = as_lists(compiled(model, params, queue, drawing, 3, count))
        seen = collections.Counter(tuple(words) for ((_, _, words),) in found)
        for first, second in itertools.product(range(4, 8), [EOS, *range(4, 8)]):
            ((a, b),) = oracle.teacher_forced(slow, [[L2R, first]])
            p = chances(a, range(4, 8), *settings)[first]
            p *= chances(b, [EOS, *range(4, 8)], *settings)[second]
            drawn = seen.pop((first,) if second == EOS else (first, second), 0)
            assert abs(drawn - count * p) <= 4 * np.sqrt(count * p * (1 - p))
        assert not seen


def test_the_threshold_keeps_what_a_sort_would():
    p = np.random.default_rng(0).dirichlet(np.full(50, 0.3), 200).astype(np.float32)
    before = np.sum(p[:, None] * (p[:, None] > p[..., None]), -1)
    assert (likeliest(jnp.array(p), jnp.array(p), 0.8) == (before < 0.8)).all()
    ranks = np.argsort(np.argsort(-p))
    assert (likeliest(jnp.array(p), jnp.ones_like(p), 7) == (ranks < 7)).all()


def test_a_sample_depends_on_its_sentence_and_seed_alone(run):
    model = sbnmt_jax.load(run, temperature=1)
    samples = model.search(LINES, 3)
    texts = [line.text for line in samples]
    assert model.translate(LINES[:4:-1]) == texts[:4:-1]
    assert model.translate(LINES, seed=1) != texts
    assert any(len({h.text for h in line.hypotheses}) == 3 for line in samples)
    assert model.translate(LINES, temperature=1e-9) == model.translate(
        LINES, temperature=0, direction="l2r", beam_size=1, stop="paper"
    )


def test_pseudo_references_can_be_sampled(run, corpus, tmp_path):
    changes = {"pseudo.temperature": 1, "stages.sb.train.steps": 1}
    tiny.train(corpus, tmp_path, changes, reuse=[run])
    shard = min((tmp_path / "r2l_pseudo").glob("*.txt")).read_text("utf-8")
    sources, outputs = zip(*(row.split("\t") for row in shard.splitlines()), strict=True)
    model = sbnmt_jax.load(run, stage="r2l")
    assert list(outputs) == model.translate(sources, temperature=1) != model.translate(sources)


@pytest.mark.parametrize("given", [{"top_p": 0.9}, {"direction": "l2r"}, {"rescore": False}])
def test_what_tuning_switched_on_gives_way(given, run):
    tuned = open_model(run)[0].changed(search={"rescore": True, "join": True, "mbr": True})
    changed = with_search(tuned, given)
    assert not (changed.rescores or changed.search.mbr)
    assert changed.search.temperature == ("top_p" in given)
    assert with_search(tuned, given | {"mbr": True}).search.mbr
