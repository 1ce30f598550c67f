"""The models against their equations, and the properties that make SB attention what it is."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jaxtyping import TypeCheckError
from numpy.testing import assert_allclose

from sbnmt_jax.inference.searcher import decoder_of
from sbnmt_jax.models import fusion
from sbnmt_jax.models.attention import Memory, attend, sb_attend
from sbnmt_jax.models.interface import teacher_force
from sbnmt_jax.ops.dropout import dropout
from sbnmt_jax.symbols import PAD, Beam, Cursor
from sbnmt_jax.training.loss import cross_entropy
from tests import oracle, tiny
from tests.oracle import EOS

SB = {"transformer": {}, "bi-rnmt": {"architecture": "lstm"}, "conv": {"architecture": "conv"}}
VARIANTS = SB | {
    "post-norm, linear, untied": {"norm": "post", "fuse": "linear", "source_vocab": 13},
    "relu": {"fuse": "relu"},
    "gate, remat": {"fuse": "gate", "remat": True},
    "no interaction": {"fuse": None},
    "gru, additive, gate": {"architecture": "gru", "attention": "additive", "fuse": "gate"},
    "one-way encoder, dot": {"architecture": "lstm", "attention": "dot", "bidirectional": False},
    "scaled dot": {"architecture": "gru", "attention": "scaled_dot", "fuse": None},
    "fixed context": {"architecture": "lstm", "attention": "none", "fuse": None},
    "wide conv, gate": {
        "architecture": "conv",
        "kernel_size": 5,
        "max_positions": 4,
        "fuse": "gate",
    },
}
ALL = VARIANTS | {"abd": {"abd": True}}


def over(variants):
    return pytest.mark.parametrize("settings", variants.values(), ids=variants)


def equal_streams(seed=0):
    rng = np.random.default_rng(seed)
    sources = tiny.sentences(rng, 3)
    return sources, tiny.batch(sources, *rng.integers(4, 12, (2, 3, 5)).tolist())


@pytest.mark.parametrize("name", ["linear", "tanh", "relu", "gate"])
def test_sb_attention_equals_the_equations(name):
    rng = np.random.default_rng(0)
    q, k, v = jnp.asarray(rng.normal(size=(3, 1, 2, 2, 4, 3)))
    causal, params = (
        jnp.tril(jnp.ones((1, 2, 4, 4), bool)),
        {"gate": {"kernel": rng.normal(size=(6, 6))}},
    )

    class Fused(nn.Module):
        @nn.compact
        def __call__(self):
            history, future = sb_attend(q, Memory(k.mT, v, causal), causal)
            return getattr(fusion, name)(history.values, future.values, 0.3)

    found = np.asarray(Fused().apply({"params": params}))
    for own, head, t in np.ndindex(2, 2, 4):
        history, future = (
            oracle.attention(q[0, own, head, t], k[0, s, head, : t + 1], v[0, s, head, : t + 1])
            for s in (own, 1 - own)
        )
        expected = oracle.fuse(name, history, future, 0.3, params)
        assert_allclose(found[0, own, head, t], expected, atol=1e-5)


def test_a_query_that_sees_nothing_reads_zero():
    ones, visible = jnp.ones((1, 1, 1, 2, 3)), jnp.array([[[[True, False], [False, False]]]])
    found = attend(ones, Memory(ones.mT, ones, visible)).values
    assert_allclose(found[0, 0, 0], [[1, 1, 1], [0, 0, 0]])


@over(VARIANTS)
def test_teacher_forcing_equals_numpy(settings):
    model, (sources, batch) = tiny.model(**settings), equal_streams()
    params = tiny.random_params(model)
    found = tiny.logits(model, params, batch)
    for row, source in enumerate(sources):
        slow = tiny.slow(params, source, **settings)
        expected = oracle.teacher_forced(slow, batch.inputs[row])
        assert_allclose(found[row], expected, atol=1e-4 * max(1, expected.std()))


@over(ALL)
def test_cached_steps_equal_teacher_forcing(settings):
    check_cached_steps(tiny.model(**settings), streams=1 if "abd" in settings else 2)


@pytest.mark.parametrize("positions", ["relative", "learnt"])
def test_so_they_do_for_sb_with_the_settings_of_pretrained_models(positions):
    style = {"head_width": 5, "gated": True, "biases": True, "tied": False, "output_bias": True}
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "max_positions": 4}
    check_cached_steps(tiny.model(positions=positions, remat=True, **style, **sizes))


def check_cached_steps(model, streams=2):
    params, (_, batch) = jax.device_put(tiny.random_params(model)), equal_streams()
    decoder = decoder_of(model, params)
    state = jax.jit(decoder.start, static_argnums=(1, 2))(batch.source, Beam(streams, 1), 6)
    step, partners = jax.jit(decoder.step), np.zeros((3, 2, 1), int) if streams == 2 else None
    forced = tiny.logits(model, params, batch)
    for t in range(6):
        time = Cursor(np.full(len(batch.source), t), (t + 4) % 6)  # Round the end of the ring.
        logits, state = step(state, batch.inputs[:, :streams, t, None], time, partners)
        assert_allclose(logits[:, :, 0], forced[:, :streams, t], atol=1e-4)


@over(
    {
        name: ALL[name]
        for name in [*SB, "fixed context", "gru, additive, gate", "wide conv, gate", "abd"]
    }
)
def test_packed_equals_unpacked(settings):
    model, rng = tiny.model(**settings), np.random.default_rng(1)
    params, sides = tiny.random_params(model), [tiny.sentences(rng, 6) for _ in range(3)]
    sides[2][1] = []  # An unusable pseudo reference.
    alone, packed = tiny.batch(*sides), tiny.batch(*sides, per_row=3)
    expected, found = tiny.logits(model, params, alone), tiny.logits(model, params, packed)
    for stream in range(2):
        assert_allclose(
            found[:, stream][packed.targets[:, stream] != PAD],
            expected[:, stream][alone.targets[:, stream] != PAD],
            atol=1e-4,
        )


def change_by_step(model, t, stream):
    """How much a stream's logits move at each step when its partner's input at t is changed."""
    params, (_, batch) = tiny.random_params(model), equal_streams()
    inputs = batch.inputs.copy()
    inputs[:, 1 - stream, t] = 4 + (inputs[:, 1 - stream, t] - 3) % 8
    before, after = (tiny.logits(model, params, b) for b in (batch, batch._replace(inputs=inputs)))
    return np.abs(after - before)[:, stream].max(axis=(0, 2))


@over(SB)
def test_a_partners_token_matters_from_its_step_on_and_never_before(settings):
    for t, stream in [(1, 0), (3, 0), (2, 1), (5, 1)]:
        change = change_by_step(tiny.model(**settings), t, stream)
        assert (change[:t] == 0).all()
        assert (change[t:] > 1e-4).all()


@over({name: s | {"fusion_weight": 0.0} for name, s in SB.items()} | {"abd": {"abd": True}})
def test_without_interaction_the_other_stream_changes_nothing(settings):
    assert not change_by_step(tiny.model(**settings), t=2, stream=0).any()


@over(SB)
def test_nobody_attends_to_a_partners_padding(settings):
    """Once the partner has ended, its padding positions hold nothing that could be read."""
    model = tiny.model(**settings)
    params, batch = tiny.random_params(model), tiny.batch([[4, 5]], [[6, 7, 8, 9, 10]], [[5]])
    before = tiny.logits(model, params, batch)
    params["embedding"][PAD] += np.arange(16)
    assert_allclose(tiny.logits(model, params, batch)[0, 0, :, 1:], before[0, 0, :, 1:], atol=1e-6)


@over(SB)
def test_only_the_gate_adds_parameters(settings):
    def shapes(fuse):
        params = tiny.random_params(tiny.model(**settings, fuse=fuse))
        return {jax.tree_util.keystr(p): x.shape for p, x in jax.tree.leaves_with_path(params)}

    for name in ("tanh", "linear", "relu"):
        assert shapes(name) == shapes(None)
    assert {k: v for k, v in shapes("gate").items() if "gate" not in k} == shapes(None)
    assert len(shapes("gate")) > len(shapes(None))


@over(SB)
def test_a_task_that_needs_the_partner_is_learnt_only_with_the_interaction(settings):
    """Each stream writes a random word, and must then write the word that its partner chose."""

    def task(rng):
        a, b = rng.integers(4, 12, (2, 64, 1))
        streams = np.hstack([a, b]).tolist()  # Reversed, the second stream is b and then a.
        return tiny.batch([[4]] * 64, streams, streams, width=3)

    def accuracy(model, params):
        batch = task(np.random.default_rng(99))
        return np.mean(
            tiny.logits(model, params, batch).argmax(-1)[..., 1] == batch.targets[..., 1]
        )

    def trained(model):
        rng, optimizer = (
            np.random.default_rng(0),
            optax.adam(optax.warmup_cosine_decay_schedule(0, 6e-3, 40, 400)),
        )

        @jax.jit
        def step(params, state, batch):
            def loss(params):
                return cross_entropy(model.apply({"params": params}, batch), batch.targets)

            updates, state = optimizer.update(jax.grad(loss)(params), state)
            return optax.apply_updates(params, updates), state

        params = jax.jit(model.init)(jax.random.key(0), task(rng))["params"]
        state = optimizer.init(params)
        for _ in range(300):
            params, state = step(params, state, task(rng))
        return params

    model = tiny.model(**settings, width=64, encoder_layers=1, decoder_layers=1, fusion_weight=1.0)
    apart, params = model.clone(fusion=None), trained(model)
    assert accuracy(model, params) > 0.95
    assert accuracy(apart, params) < 0.3
    assert accuracy(apart, trained(apart)) < 0.3


def test_abd_takes_the_output_layer_of_an_imported_model():
    model = tiny.model(abd=True, tied=False, output_bias=True, positions="relative")
    assert set(tiny.random_params(model)["output"]) == {"table", "bias"}


def test_abd_drafts_greedily_and_its_forward_decoder_reads_the_draft():
    model, (sources, batch) = tiny.model(abd=True), equal_streams()
    params = tiny.random_params(model)
    params["embedding"][EOS] *= 3
    backward = params | {"decoder": params["backward"]}
    backward |= {f"bridge_{i}": params[f"backward_bridge_{i}"] for i in range(2)}
    cache = jax.jit(decoder_of(model, params).start, static_argnums=(1, 2))(
        batch.source, Beam(1, 1), 1
    )
    for row, source in enumerate(sources):
        slow, token, states = tiny.slow(backward, source, fuse=None), oracle.R2L, []
        pasts = [slow.empty]
        while token != EOS and len(states) < (len(source) + 1) * 3 // 2 + 4:
            (logits,), pasts = slow.step(pasts, [token], len(states), None)
            token = logits.argmax()
            states.append(logits)
        assert cache.source.draft.segments[row].sum() == len(states)

    before = tiny.logits(model, params, batch)
    params["backward"]["norm"]["bias"] += 0.1
    assert np.abs(tiny.logits(model, params, batch) - before)[:, 0].max() > 1e-3


@over({name: ALL[name] for name in [*SB, "abd"]})
def test_bfloat16_is_close_to_float32(settings):
    model, (_, batch) = tiny.model(**settings), equal_streams()
    params = tiny.random_params(model)
    rough = tiny.logits(tiny.model(**settings, dtype="bfloat16"), params, batch)
    assert rough.dtype == np.float32
    exact = tiny.logits(model, params, batch)
    assert 0 < np.median(np.abs(rough - exact)) < 0.04 * exact.std()


@over(SB)
def test_future_dropout_drops_the_future_alone_and_only_in_training(settings):
    seen = []

    def fusion(history, future, _):
        seen.append((history, future))
        return history

    model, (_, batch) = tiny.model(**settings, future_dropout=0.25), equal_streams()
    params, batch = jax.device_put((tiny.random_params(model), batch))
    model = model.clone(fusion=fusion)
    first_layer = jax.jit(
        lambda key: (seen.clear(), teacher_force(model, params, batch, key), seen[0])
    )
    (history, future), (same, dropped) = (first_layer(key)[2] for key in (None, jax.random.key(0)))
    kept = np.asarray(dropped != 0)
    assert_allclose(same, history, atol=1e-6)
    assert_allclose(dropped[kept], future[kept] / 0.75, rtol=1e-4, atol=1e-6)
    assert (future != 0).all()
    assert 0.68 < kept.mean() < 0.82


def test_the_named_axes_are_checked():
    with pytest.raises(TypeCheckError):
        fusion.linear(jnp.ones((1, 2, 2, 4, 3)), jnp.ones((1, 2, 2, 1, 3)), 0.5)


def test_dropout_drops_its_share_independently():
    class Twice(nn.Module):
        def __call__(self, x):
            return dropout(self, x, 0.3), dropout(self, x, 0.3)

    ones = jnp.ones((500, 256))
    first, second = map(np.asarray, Twice().apply({}, ones, rngs={"dropout": jax.random.key(0)}))
    assert_allclose(np.unique(first), [0, 1 / 0.7])
    assert abs(first.mean() - 1) < 0.01
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
    assert (Twice().apply({}, ones)[0] == 1).all()
