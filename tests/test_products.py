"""Products in each layout and precision, against NumPy, and the Transformer against CTranslate2."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.inference.searcher import Searcher
from sbnmt_jax.models.interface import Readout, teacher_force
from sbnmt_jax.models.layers import Dense
from sbnmt_jax.ops.matmul import by_rows, matmul
from sbnmt_jax.ops.products import look_up, product
from sbnmt_jax.ops.weights import Transposed, transposed
from sbnmt_jax.storage.opening import open_model
from tests import tiny


@pytest.mark.parametrize("positions", [3, 40])
@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 1e-5), ("bfloat16", 0.01), ("int8", 0.02)]
)
def test_a_kernel_for_inference_gives_the_product(dtype, error, positions):
    rng = np.random.default_rng(0)
    # Rows and outputs of very different sizes show whether each has a scale of its own.
    x = np.float32(rng.normal(size=(positions, 32)) * 10.0 ** rng.integers(-3, 3, (positions, 1)))
    kernel = np.float32(rng.normal(size=(32, 24)) * 10.0 ** rng.integers(-3, 3, 24))
    prepared = jax.device_put(transposed(kernel, jnp.dtype(dtype)))
    found = product(jnp.asarray(x, "float32" if dtype == "int8" else dtype), prepared, jnp.float32)
    size = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(kernel, axis=0)
    assert_allclose(found / size, x @ kernel / size, atol=error)
    rows = np.float32(look_up(prepared, jnp.arange(24))).T
    assert_allclose(rows / abs(kernel).max(0), kernel / abs(kernel).max(0), atol=error)


@pytest.mark.parametrize(
    ("ours", "plain", "shapes"),
    [(matmul, jnp.matmul, [(2, 3, 4), (2, 4, n)]) for n in (2, 5)]
    + [(by_rows, jnp.inner, [(m, k), (n, k)]) for m, k, n in [(2, 8, 5), (9, 4, 5), (9, 4, 3)]],
)
def test_the_gradient_of_a_product_is_the_automatic_one(ours, plain, shapes):
    rng = np.random.default_rng(0)
    factors = [jnp.float32(rng.normal(size=shape)) for shape in shapes]
    found = jax.grad(lambda f: jnp.sin(ours(*f, jnp.float32)).sum())(factors)
    expected = jax.grad(lambda f: jnp.sin(plain(*f)).sum())(factors)
    for a, b in zip(found, expected, strict=True):
        assert_allclose(a, b, atol=1e-5)


def test_an_accelerators_gradients_are_narrow_products_too(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    rng = np.random.default_rng(0)
    factors = [jnp.bfloat16(rng.normal(size=shape)) for shape in [(3, 8), (5, 8)]]
    gradient = jax.grad(lambda f: jnp.sin(by_rows(*f, jnp.float32)).sum())
    expected = jax.grad(lambda f: jnp.sin(jnp.inner(*map(jnp.float32, f))).sum())(factors)
    for a, b in zip(gradient(factors), expected, strict=True):
        assert_allclose(np.float32(a), np.float32(b), atol=0.05)
    products = [e for e in jax.make_jaxpr(gradient)(factors).eqns if "dot" in e.primitive.name]
    assert [x.aval.dtype for e in products for x in e.invars] == [jnp.bfloat16] * 6


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="It reads the CPU compiler's output.")
def test_the_compiler_leaves_bfloat16_products_and_their_gradients_narrow():
    def loss(x, kernel, embedding):
        return jnp.sin(Readout(product(x, kernel, x.dtype), embedding).logits()).sum()

    factors = jnp.ones((256, 128), "bfloat16"), jnp.ones((128, 64)), jnp.ones((512, 64))
    program = jax.jit(jax.grad(loss, (0, 1, 2))).lower(*factors).compile().as_text()
    types = dict(re.findall(r"(%\S+) = (\w+)", program))
    assert [types[left] for left in re.findall(r" dot\((%[^,]+)", program)] == ["bf16"] * 6


@pytest.mark.parametrize("settings", [{"fuse": "gate"}, {"architecture": "gru"}, {"abd": True}])
def test_placed_weights_give_the_same_logits(settings):
    model = tiny.model(source_vocab=13, **settings)
    params, rng = tiny.random_params(model), np.random.default_rng(0)
    batch = tiny.batch(*(tiny.sentences(rng, 3) for _ in range(3)))
    placed = tiny.placed(model, tiny.placed(model, params))
    assert_allclose(tiny.logits(model, placed, batch), tiny.logits(model, params, batch), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{}, {"architecture": "gru", "attention": "additive"}, {"architecture": "conv"}, {"abd": True}],
)
def test_placing_transposes_the_kernel_of_every_dense_layer(settings):
    model, prepared = tiny.model(**settings), []
    placed = tiny.placed(model, tiny.random_params(model))

    def note(call, arguments, keywords, context):
        if isinstance(context.module, Dense):
            prepared.append(isinstance(context.module.get_variable("params", "kernel"), Transposed))
        return call(*arguments, **keywords)

    with nn.intercept_methods(note):
        jax.eval_shape(lambda *a: teacher_force(model, *a), placed, tiny.batch([[4]], [[5]], [[5]]))
    assert set(prepared) == {True}


@pytest.mark.parametrize("architecture", ["transformer", "gru"])
def test_a_fusions_own_layers_may_be_named_as_ours_are(architecture):
    class Mix(nn.Module):
        @nn.compact
        def __call__(self, x):
            x += nn.Embed(2, x.shape[-1])(jnp.zeros((), int))
            return nn.Dense(x.shape[-1], name="output")(nn.Dense(4, name="query")(x))

    def fusion(history, future, _):
        return history + Mix(name="partner_attention")(future)

    model = tiny.model(architecture=architecture).clone(fusion=fusion)
    params, batch = tiny.random_params(model), tiny.batch([[4]], [[5]], [[6]])
    placed = tiny.placed(model, params)
    assert_allclose(tiny.logits(model, placed, batch), tiny.logits(model, params, batch), atol=1e-4)


def test_int8_scores_are_near_those_of_float32_and_not_the_same(run):
    sources, targets = zip(*tiny.pairs(16), strict=True)
    exact, rough = (
        [s.totals["r2l"] for s in sbnmt_jax.load(run, dtype=dtype).score(sources, targets)]
        for dtype in ("float32", "int8")
    )
    assert_allclose(rough, exact, rtol=0.03)
    assert rough != exact


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_greedy_outputs_equal_ctranslate2s(norm, run, tmp_path):
    from benchmarks import ctranslate
    from sbnmt_jax.storage.ctranslate import convert

    blueprint = open_model(run, "l2r")[0].changed(
        model={"norm": norm, "encoder_layers": 2, "decoder_layers": 2},
        search={"beam_size": 1, "min_length": 8, "max_length": 8, "loop_guard": False},
    )
    params = tiny.random_params(blueprint.model())
    # Larger embeddings or biases would drown all else, and one word would be written throughout.
    params = jax.tree.map_with_path(
        lambda path, x: x * (0.1 if path[-1].key == "bias" else 1), params
    )
    params["embedding"] *= 0.2
    sources = tiny.sentences(np.random.default_rng(0), 16, vocab=200, longest=12)
    convert(epath.Path(tmp_path), blueprint, jax.device_get(params))
    expected = ctranslate.searcher(tmp_path, blueprint, batch=16)(sources)
    found = [best.tokens for (best,) in Searcher(blueprint, params)(sources)]
    # At the last token we alone forbid a blank output.
    assert [tokens[:7] for tokens in found] == [tokens[:7] for tokens in expected]
    assert len({token for tokens in expected for token in tokens}) > 3
