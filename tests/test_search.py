"""The search against a list-based one, and against trying everything."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sbnmt_jax.inference.searcher import decoder_of
from sbnmt_jax.ops.top_k import best_continuations
from sbnmt_jax.search import loops, strategies
from sbnmt_jax.search.beam import Decoder, Search, Sources, Streams, advance, beam_search, begin
from sbnmt_jax.search.constraints import Banned, Constraint, Length, Visible
from sbnmt_jax.search.refill import search_queue
from sbnmt_jax.search.strategies import ByLength, Candidates
from sbnmt_jax.symbols import PAD
from tests import oracle, tiny
from tests.oracle import EOS, L2R, R2L

BOTH = (L2R, R2L)
PENALTIES = {strategies.gnmt: lambda n: ((5 + n) / 6) ** 0.6, strategies.mean: lambda n: n}


def search_of(directions, vocab, beam=4, penalty=strategies.gnmt, least=1, wait=True, blank=()):
    ids, starts = jnp.arange(vocab), jnp.int32(directions)
    special = ids < tiny.FIRST_WORD
    visible = Visible(special | jnp.isin(ids, jnp.int32(blank)))
    allow = (Banned(special & (ids != EOS)), Length(least), visible)
    streams, rank = Streams(starts, starts == R2L, jnp.int32(EOS)), ByLength(0.6, penalty)
    return Search(streams, beam, allow=allow, rank=rank, wait_for_live=wait)


@jax.jit(static_argnums=(0, 4, 5))
def compiled(model, params, sources, search, steps, rows):
    found = search_queue(decoder_of(model, params), sources, search, steps, rows)
    return found._replace(streams=search.streams.starts[found.streams])


def as_lists(found):
    return [
        [(s, d, [t for t in ts if t != PAD]) for ts, s, d in zip(*row, strict=True) if s > -np.inf]
        for row in zip(*(np.asarray(x).tolist() for x in found), strict=True)
    ]


def fast(model, params, sources, directions, width=6, steps=8, rows=99, **options):
    """An empty source stands for a row of padding."""
    source = tiny.batch(sources, sources, width=width).source
    queue = Sources(source, np.int32([len(sentence) + 2 for sentence in sources]))
    search = search_of(directions, model.target_vocab, **options)
    return as_lists(compiled(model, params, queue, search, steps, rows))


def assert_same(found, expected):
    assert [entry[1:] for entry in found] == [entry[1:] for entry in expected]
    np.testing.assert_allclose([e[0] for e in found], [e[0] for e in expected], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "directions", "beam", "options"),
    [
        ({}, BOTH, 2, {}),
        ({}, BOTH, 4, {}),
        ({}, BOTH, 8, {"penalty": strategies.mean}),
        ({"vocab": 6}, BOTH, 8, {}),  # Too few words to fill the beam at first.
        ({"fuse": "gate", "norm": "post"}, BOTH, 4, {"wait": False}),
        ({"architecture": "lstm"}, BOTH, 4, {}),
        ({"architecture": "gru"}, BOTH, 8, {"least": 3}),
        ({"architecture": "conv"}, BOTH, 4, {}),
        ({}, (L2R,), 1, {}),
        ({}, (R2L,), 3, {}),
    ],
)
def test_search_equals_the_list_based_one(settings, directions, beam, options):
    model, penalty = tiny.model(**settings), PENALTIES[options.get("penalty", strategies.gnmt)]
    stopping = options.get("wait", True), options.get("least", 1)
    lengths = set()
    for seed in range(4):
        params = tiny.random_params(model, seed)
        params["embedding"][EOS] *= 1 + seed
        sources = tiny.sentences(np.random.default_rng(seed), 4, model.target_vocab)
        lists = fast(model, params, sources, directions, beam=beam, **options)
        for source, found in zip(sources, lists, strict=True):
            slow, limit = tiny.slow(params, source, **settings), len(source) + 2
            expected = oracle.search(slow, directions, beam, limit, penalty, *stopping)
            assert_same(found, expected)
            lengths |= {len(words) == limit for _, _, words in found}
    assert lengths == {True, False}, "The cases should end both by choice and at the limit."


@pytest.mark.parametrize(("directions", "beam", "rows"), [(BOTH, 4, 2), ((L2R,), 1, 4)])
def test_the_guarded_search_equals_the_list_based_one(directions, beam, rows):
    model, search, limit = tiny.model(vocab=7), search_of(directions, 7, beam, least=12), 14
    runs, repeats = np.int32([[0, 0]] * 5 + [[3, 2], [4, 3]]), np.int32([2, 1, 3, 2])
    search, changed = search.replace(allow=(*search.allow, loops.LoopGuard(runs))), 0
    for seed in range(3):
        params = tiny.random_params(model, seed)
        sources = tiny.sentences(np.random.default_rng(seed), 4, 7)
        queue = Sources(
            tiny.batch(sources, sources).source, np.full(4, limit), {loops.REPEATS: repeats}
        )
        lists = as_lists(compiled(model, params, queue, search, limit + 1, rows))
        for source, most, found in zip(sources, repeats, lists, strict=True):
            slow = tiny.slow(params, source)
            arguments = (slow, directions, beam, limit, PENALTIES[strategies.gnmt], True, 12)
            assert_same(found, oracle.search(*arguments, guard=(most, runs.tolist())))
            changed += found[0][2] != oracle.search(*arguments)[0][2]
    assert changed > 6


def test_a_step_keeps_the_types_of_the_state():
    """Weak ones too, or the picture's step is compiled again for each that changes."""
    model = tiny.model()
    decoder, search = decoder_of(model, tiny.random_params(model)), search_of(BOTH, 12)
    sources = Sources(np.full((1, 3), tiny.FIRST_WORD, np.int32), np.int32([3]))
    before = jax.eval_shape(lambda sources: begin(decoder, sources, search, 4), sources)
    assert jax.eval_shape(lambda x: advance(x, jnp.int32(0), decoder, search), before) == before


def test_the_guard_bars_just_the_tokens_that_make_a_loop():
    rng, count, steps = np.random.default_rng(0), 600, 60
    runs, repeats = rng.integers(0, 4, (7, 2)), rng.integers(1, 4, count)
    time, tokens = rng.integers(0, steps, count), np.zeros((count, steps), int)
    for row, length in zip(tokens, time, strict=True):
        row[:length] = np.resize(rng.integers(4, 7, rng.integers(1, 19)), length)
        row[: min(length, rng.integers(0, 9))] = 4
    guard = loops.LoopGuard(jnp.array(runs))
    past = guard.begin((count, 1, 1))
    for t in range(steps):
        grown = guard.extend(past, jnp.array(tokens[:, None, None, t]))
        past = jnp.where((t < time)[:, None, None, None, None], grown, past)
    now = jnp.array(time)
    progress = strategies.Progress(
        now, now[:, None], {loops.REPEATS: jnp.array(repeats)}, jnp.int32(EOS)
    )
    logits = guard(jnp.zeros((count, 1, 1, 7)), past, progress)
    expected = [
        [oracle.ends_in_loop([*row[:length], w], most, runs.tolist()) for w in range(4, 7)]
        for row, length, most in zip(tokens.tolist(), time, repeats, strict=True)
    ]
    assert np.isinf(logits[:, 0, 0, 4:]).tolist() == expected
    assert {sum(row) for row in expected} >= {0, 1, 2}


def test_a_beam_that_holds_every_prefix_is_exhaustive():
    model = tiny.model(vocab=6, fuse=None)
    for seed in range(3):
        params = tiny.random_params(model, seed)
        (found,) = fast(model, params, [[5]], BOTH, beam=32)
        slow = tiny.slow(params, [5], fuse=None)
        expected = oracle.exhaustive(slow, BOTH, 6, 3, PENALTIES[strategies.gnmt])
        assert len(expected) == 28
        assert_same(found, expected)


@pytest.mark.parametrize(
    "settings", [{}, {"architecture": "lstm"}, {"architecture": "conv"}, {"abd": True}]
)
def test_batch_size_neighbours_and_padding_change_nothing(settings):
    model, directions = tiny.model(**settings), (L2R,) if "abd" in settings else BOTH
    params, sources = tiny.random_params(model), tiny.sentences(np.random.default_rng(7), 4)
    together = fast(model, params, sources, directions)
    for source, expected in zip(sources, together, strict=True):
        (alone,) = fast(model, params, [source], directions, width=9)
        assert_same(alone, expected)


@pytest.mark.parametrize(
    ("settings", "rows"),
    [({}, 9), ({"architecture": "lstm"}, 3), ({"architecture": "conv"}, 2), ({"abd": True}, 2)],
)
def test_refilled_rows_find_what_a_batch_finds(settings, rows):
    model, directions = tiny.model(**settings), (L2R,) if "abd" in settings else BOTH
    params, sources = tiny.random_params(model), tiny.sentences(np.random.default_rng(7), 28)
    params["embedding"][EOS] *= 3
    expected = [
        found
        for at in range(0, 28, 4)
        for found in fast(model, params, sources[at : at + 4], directions)
    ]
    for count in (28, 27, 1):
        queue = sources[:count] + [[]] * (28 - count)
        found = fast(model, params, queue, directions, rows=rows)
        assert not any(found[count:])
        for one, other in zip(found[:count], expected, strict=False):
            assert_same(one, other)


def test_a_sentence_that_outgrows_the_cache_gets_nothing_and_the_others_their_due():
    model, sources = tiny.model(), tiny.sentences(np.random.default_rng(1), 4) + [[4], [5, 6]]
    params = tiny.random_params(model)
    short, long = (fast(model, params, sources, BOTH, steps=n, rows=2) for n in (5, 8))
    assert 0 < short.count([]) < len(sources)
    for found, expected in zip(short, long, strict=True):
        assert_same(found, expected if found else [])


def one_source(limit):
    return Sources(jnp.array([[4]]), jnp.array([limit]))


def fixed(probabilities):
    """A decoder whose next token does not depend on anything."""
    logits = jnp.log(jnp.array(probabilities))

    def step(state, tokens, *_):
        return jnp.broadcast_to(logits, (*tokens.shape, len(logits))), state

    return Decoder(lambda *_: (), step, lambda state, _: state)


@pytest.mark.parametrize("end", [0.6, 1e-6])
def test_no_output_is_blank_or_holds_a_banned_token(end):
    decoder = fixed([0.1, end, 0.1, 0.1, 0.3, 0.001])
    found = beam_search(decoder, one_source(3), search_of(BOTH, 6, blank=[4]), 4)
    for _, _, words in as_lists(found)[0]:
        assert 5 in words
        assert set(words) <= {4, 5}


def test_ties_go_to_the_lower_slot():
    found = beam_search(fixed([0.1] * 7), one_source(2), search_of(BOTH, 7), 3)
    assert [entry[1:] for entry in as_lists(found)[0][:2]] == [(0, [4]), (1, [4])]


def test_a_constraint_gets_what_each_sentence_was_given_in_a_refilled_row():
    class Without(Constraint):
        def __call__(self, logits, memory, progress):
            barred = jnp.arange(12) == progress.given["word"][:, None, None, None]
            return jnp.where(barred, -jnp.inf, logits)

    model, sources = tiny.model(), tiny.sentences(np.random.default_rng(0), 9)
    params, search = tiny.random_params(model), search_of(BOTH, 12)
    words = np.int32([found[0][2][0] for found in fast(model, params, sources, BOTH)])
    queue = Sources(tiny.batch(sources, sources).source, np.full(9, 5), {"word": words})
    search = search.replace(allow=(*search.allow, Without()))
    lists = as_lists(compiled(model, params, queue, search, 8, 2))
    used = [{word for *_, tokens in found for word in tokens} for found in lists]
    assert not any(word in own for word, own in zip(words, used, strict=True))
    assert set(words) & set.union(*used)


def test_choosing_and_ranking_can_be_replaced():
    def least_likely(logits, offsets, progress):
        tokens = jnp.argsort(jnp.where(logits > -jnp.inf, logits, jnp.inf))[..., 0, :1]
        return Candidates(
            offsets + jnp.take_along_axis(logits[..., 0, :], tokens, -1), 0 * tokens, tokens
        )

    rank = jax.tree_util.Partial(lambda log_probs, lengths: 2 * log_probs)
    search = search_of((L2R,), 7, beam=1).replace(choose=least_likely, rank=rank)
    found = beam_search(fixed([0, 0.3, 0, 0, 0.4, 0.1, 0.2]), one_source(2), search, 3)
    assert_same(as_lists(found)[0], [(2 * np.log(0.1 * 0.1 * 0.3), 0, [5, 5])])


def test_an_empty_partner_slot_gives_way_to_the_best():
    scores = jnp.array([[[-1, -2, -3], [-1, -2, -np.inf]]])
    assert strategies.pair_by_rank(scores).tolist() == [[[0, 1, 0], [0, 1, 2]]]


@pytest.mark.parametrize(
    ("slots", "vocab", "k"), [(1, 5, 2), (1, 65, 2), (2, 127, 4), (2, 200, 4), (4, 1024, 8)]
)
def test_two_level_top_k_equals_a_stable_sort(slots, vocab, k):
    rng = np.random.default_rng(0)
    logits = rng.integers(0, 60, (50, slots, vocab)).astype(np.float32)  # With many ties.
    offsets = rng.integers(0, 2, (50, slots)).astype(np.float32)
    values, slot, token = best_continuations(jnp.array(logits), jnp.array(offsets), k)
    totals = (logits + offsets[..., None]).reshape(50, -1)
    order = np.argsort(-totals, kind="stable")[:, :k]
    assert (slot * vocab + token == order).all()
    assert (values == np.take_along_axis(totals, order, 1)).all()
