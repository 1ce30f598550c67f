"""The examples of docs/extending.md, and what a run and a model remember of a user's function."""

import functools
import pkgutil
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax import config as configs
from sbnmt_jax.cli import main
from sbnmt_jax.config import functions, reading
from sbnmt_jax.config.custom import Custom
from sbnmt_jax.runs import runner
from sbnmt_jax.runtime.errors import Stopped, UserError
from sbnmt_jax.storage import migration
from sbnmt_jax.storage.opening import export
from sbnmt_jax.training.monitor import Monitor
from tests import tiny
from tests.test_models import check_cached_steps

PAGE = (tiny.ROOT / "docs/extending.md").read_text("utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
*CONFIGS, SALIENCY = BLOCKS
LINES = [source for source, _ in tiny.pairs(16, seed=5)]


def function_in(code):
    """The setting that an example gives a function, and the function's name."""
    key, name = re.search(
        r'(?:config\.|\{")([\w.": {]+?)(?: =|":) ([a-zA-Z]\w+)\}*\n', code
    ).groups()
    return key.replace('": {"', "."), name


def saved(code, file):
    """The tests' own base stands in for sb_toy, so that stages of `run` can be copied."""
    file.write_text(
        code.replace('"sb_toy"', repr(str(tiny.ROOT / "tests/plain_config.py"))), "utf-8"
    )
    return file


EXAMPLES = {function_in(code)[1]: code for code in CONFIGS}


def test_the_page_has_a_short_example_of_every_function():
    assert {function_in(code)[0] for code in CONFIGS} == set(functions.ARGUMENTS)
    assert max(code.count("\n") for code in BLOCKS) <= 40


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_resumes_and_decodes(name, run, corpus, tmp_path, monkeypatch, capsys):
    file, workdir, model = tmp_path / "mine.py", tmp_path / "run", tmp_path / "model"
    key, code = function_in(EXAMPLES[name])[0], saved(EXAMPLES[name], file).read_text("utf-8")
    train = ["train", *tiny.flags(corpus, workdir), f"--config={file}", f"--reuse={run}"]
    # A function for training would be compiled for each stage, and one shows that it works.
    stage = "l2r" if "config.train." in code else "sb"
    train += ["--config.recipe=l2r"] * (stage == "l2r")

    def stop_once(monitor, step, metrics):
        if step == 8:
            monkeypatch.undo()
            raise Stopped

    monkeypatch.setattr(Monitor, "observe", stop_once)
    assert main(train) == 130
    file.write_text(re.sub(r"\n    return (?!config)", "\n    return None or ", code), "utf-8")
    assert main(train) == 1
    assert f"{key} was" in capsys.readouterr().err
    file.write_text(code.replace(":\n", ":  # A remark.\n"), "utf-8")
    assert main(train) == 0
    assert "going on from step 6" in capsys.readouterr().err

    assert main(["export", f"--workdir={workdir}", f"--output={model}"]) == 0
    decode, given = ["decode", f"--workdir={model}", f"--input={corpus}/test.en"], {}
    if key in functions.DECODING:
        given = {key.partition(".")[2]: runpy.run_path(str(file))[name]}
        for flags in [[], ["--config=sb_toy"]]:
            assert main([*decode, *flags]) == 1
            assert name in capsys.readouterr().err
        with pytest.raises(UserError, match=name):
            sbnmt_jax.load(workdir)
        decode.append(f"--config={file}")
    assert main(decode) == 0
    captured = capsys.readouterr()
    assert captured.out == (workdir / f"{stage}_test_score/output.txt").read_text("utf-8")
    assert not tiny.complaints(captured.err)
    ours, usual = sbnmt_jax.load(model, **given), sbnmt_jax.load(run, stage=stage)
    assert ours.search(LINES, 4) != usual.search(LINES, 4)


@pytest.mark.parametrize(
    "stored",
    [
        "everyone_reads_the_best@847a65bdb131",
        "learnt_weight@ae29858a9c20",
        "power@3d550c50f208",
        "self_taught@b24460b537eb",
        "with_z_loss@342a1199f65a",
    ],
)
def test_an_example_is_recognised_as_format_2_stored_it(stored, tmp_path):
    name = stored.partition("@")[0]
    function = runpy.run_path(str(saved(EXAMPLES[name], tmp_path / "mine.py")))[name]
    assert migration.is_same(Custom.of(function), f"custom:{stored}")
    assert not migration.is_same(Custom.of(function), f"custom:{stored}0")


def flat(lengths, alpha):
    raise ValueError(f"alpha is {'off' if alpha == 0 else 'on'}, for {', '.join(lengths)}")


@pytest.mark.parametrize("digest", ["c88baa3b6b3f", "ee2ec0c95959"], ids=["3.11.7", "3.12.1"])
def test_a_function_is_recognised_whichever_python_stored_it_in_format_2(digest):
    assert migration.is_same(Custom.of(flat), f"custom:flat@{digest}")


def test_sweeping_a_weight_trains_one_stage_and_its_terms_are_shown(run, corpus, tmp_path, capsys):
    file = saved(EXAMPLES["with_agreement"], tmp_path / "mine.py")

    def train(weight, folder):
        flags = tiny.flags(corpus, tmp_path / folder, {"extra.agreement_weight": weight})
        return main(
            ["train", *flags, f"--config={file}", f"--reuse={run}"]
        ), capsys.readouterr().err

    (_, said), _ = train(2, "two"), train(0, "none")
    assert all(f"{stage}: copied" in said for stage in ("l2r", "r2l", "l2r_pseudo", "r2l_pseudo"))
    assert re.search(r"loss \d\S+ agreement \d\S+ cross_entropy \d", said)
    tags = ["train/loss", "loss/agreement", "loss/cross_entropy"]
    total, agreement, entropy = (list(tiny.curve(tmp_path / "two", "sb", t).values()) for t in tags)
    assert_allclose(total, np.add(agreement, entropy), rtol=1e-5)
    assert min(agreement) > 0
    usual = list(tiny.curve(run, "sb").values())
    assert_allclose(list(tiny.curve(tmp_path / "none", "sb").values()), usual, rtol=1e-3)
    assert train(0.25, "two")[0] == 1
    assert sbnmt_jax.load(tmp_path / "two").config.extra == {}


def test_rotary_positions_search_as_they_are_trained(tmp_path):
    kind = runpy.run_path(str(saved(EXAMPLES["RotaryTransformer"], tmp_path / "mine.py")))
    model = tiny.model(architecture=kind["RotaryTransformer"])
    assert model.architecture.width == 16
    check_cached_steps(model)
    params, batch = tiny.random_params(model), tiny.batch(*[[[4, 5, 6]]] * 3)
    swapped = tiny.batch([[5, 4, 6]], *[[[4, 5, 6]]] * 2)
    assert abs(tiny.logits(model, params, batch) - tiny.logits(model, params, swapped)).max() > 1e-3


def test_the_saliency_example_agrees_with_finite_differences(run, capsys):
    code = SALIENCY.replace('"runs/sb_toy"', repr(str(run)))
    code = re.sub(r"batch\(.*", 'batch(["one two three"], ["eins zwei drei"])', code)
    exec(code, found := {})
    assert capsys.readouterr().out.count("<-") == len(found["target"]) == 4
    nudge = 0.01 * np.random.default_rng(0).normal(size=found["words"].shape).astype(np.float32)
    change = (found["log_probs"](nudge) - found["log_probs"](-nudge)) / 2
    assert_allclose((found["gradients"] * nudge[0, 0]).sum((1, 2)), change, rtol=0.05, atol=1e-5)
    assert abs(change).max() > 1e-4


def test_a_model_keeps_the_extra_that_its_decoding_asks_for(run, corpus, tmp_path):
    def power(length, alpha, exponent=0):
        return length**exponent

    own = {"final_search": {"length_norm": power}, "extra": {"exponent": 3, "notes": "/home/me"}}
    runner.train(tiny.config(corpus, {"recipe": "l2r"}, **own), tmp_path / "run", [run])
    export(tmp_path / "run", tmp_path / "model")
    assert "/home/me" not in (tmp_path / "model/model.json").read_text()

    def found(folder, **settings):
        return sbnmt_jax.load(folder, **settings).search(LINES, 4)

    expected = found(run, stage="l2r", length_norm=lambda length, _: length**3)
    assert found(tmp_path / "model", length_norm=power) == expected
    assert found(tmp_path / "model", length_norm=power, extra={"exponent": 0}) != expected
    with pytest.raises(UserError, match="asks for extra.exponnent"):
        found(tmp_path / "model", length_norm=power, extra={"exponnent": 0})


def test_a_function_that_reads_the_config_keeps_its_digest_when_a_setting_is_added(monkeypatch):
    def digest():
        config = reading.defaults()
        return Custom.of(lambda: config.seed)

    before, defaults = digest(), reading.defaults

    def with_another():
        config = defaults()
        config.model.another = 1
        return config

    monkeypatch.setattr(reading, "defaults", with_another)
    assert digest() == before


def test_commands_take_the_function_as_it_was_trained_or_none(run, corpus, tmp_path, capsys):
    code = (
        "from sbnmt_jax.config import defaults\ndef get_config():\n config = defaults()\n"
        " def penalty(length, alpha): return length**config.search.alpha\n"
        " config.search.length_norm = penalty\n return config\n"
    )
    file, edited, workdir = tmp_path / "mine.py", tmp_path / "edited.py", tmp_path / "run"
    file.write_text(code)
    edited.write_text(code.replace("length**", "2**"))
    flags = tiny.flags(corpus, workdir, {"recipe": "l2r", "search.alpha": 3})
    assert main(["train", *flags, f"--config={file}", f"--reuse={run}"]) == 0
    decode = ["decode", f"--workdir={workdir}", f"--input={corpus}/test.en"]
    assert main([*decode, f"--config={file}"]) == 0
    assert capsys.readouterr().out == (workdir / "l2r_test_score/output.txt").read_text("utf-8")
    assert main([*decode, f"--config={edited}"]) == 1
    assert "penalty has changed" in capsys.readouterr().err
    compare = ["compare", str(workdir), "--beam_sizes=", f"--output={tmp_path}/out"]
    assert main([*compare, f"--config={file}", f"--config={edited}"]) == 0
    assert f"{tiny.results(workdir)['test']['bleu']:.2f} ±" in capsys.readouterr().out


def scaled(factor):
    return lambda x: x * factor


def test_a_digest_follows_the_values_that_a_function_uses():
    def with_global(value):
        scope = {"SCALE": value}
        exec("def helper(x): return x * SCALE\ndef outer(x): return helper(x)", scope)
        return scope["outer"]

    def as_partial(value):
        return functools.partial(scaled, factor=value)

    for make in [scaled, with_global, as_partial, lambda value: scaled(np.full(2000, value))]:
        assert Custom.of(make(1)) == Custom.of(make(1)) != Custom.of(make(2))


FORMS = {
    "bound method": "class A:\n def f(self, x): return x * EDIT\nf = A().f",
    "its object": "class A:\n def f(self, x): return x * self.k\na = A()\na.k = EDIT\nf = a.f",
    "staticmethod": "class A:\n @staticmethod\n def g(x): return EDIT\ndef f(x): return A.g(x)",
    "classmethod": "class A:\n k = EDIT\n @classmethod\n def f(cls, x): return cls.k\nf = A.f",
    "inherited": "class A:\n def __call__(self, x): return EDIT\nclass B(A): pass\nf = B()",
    "class attribute": "class A:\n k = [EDIT]\ndef f(x): return A.k[0]",
    "constructor": "class A:\n def __init__(self): self.k = EDIT\ndef f(x): return A().k",
    "slots": "class A:\n __slots__ = ['k']\na = A()\na.k = EDIT\ndef f(x): return a.k",
    "flax property": (
        "import flax.linen as nn\nclass A(nn.Module):\n @property\n def k(self): return EDIT\n"
        "def f(x): return A().k"
    ),
    "flax field": "import flax.linen as nn\nlayer = nn.Dense(EDIT)\ndef f(x): return layer(x)",
    "ConfigDict": (
        "from sbnmt_jax.config import defaults\nc = defaults()\nc.model.width = EDIT\n"
        "def f(x): return c.model.width\nc.train.loss = f"
    ),
    "namespace": "import types\nc = types.SimpleNamespace(k=EDIT)\ndef f(x): return c.k",
    "module": "import types\nm = types.ModuleType('m')\nm.g = lambda: EDIT\ndef f(x): return m.g()",
    "schedule": "import optax\ns = optax.linear_schedule(0, EDIT, 9)\ndef f(x): return s(x)",
    "jit": "import jax\n@jax.jit\ndef f(x): return x * EDIT",
    "checkpoint": "import jax\n@jax.checkpoint\ndef f(x): return x * EDIT",
    "custom_vjp": "import jax\nf = jax.custom_vjp(lambda x: x)\nf.defvjp(None, lambda *_: EDIT)",
    "logger": "import logging\nlog = logging.getLogger('a')\ndef f(x): return log, EDIT",
}


def test_a_digest_follows_an_edit_wherever_it_is_and_is_the_same_in_every_process(tmp_path):
    paths = []
    for i, code in enumerate(FORMS.values()):
        for edit in "12":
            paths.append(tmp_path / f"form_{i}_{edit}.py")
            paths[-1].write_text(code.replace("EDIT", edit))
    digests = [Custom.of(runpy.run_path(str(path))["f"]) for path in paths]
    assert [
        name for name, a, b in zip(FORMS, digests[::2], digests[1::2], strict=True) if a == b
    ] == []
    script = (
        "import runpy, sys; from sbnmt_jax.config.custom import Custom\n"
        "for path in sys.argv[:0:-1]: print(Custom.of(runpy.run_path(path)['f']))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *paths], cwd=tiny.ROOT, text=True
    )
    assert printed.split()[::-1] == digests


def test_a_recipe_that_returns_no_stages_gets_a_message(tmp_path):
    with pytest.raises(UserError, match="list of stages"):
        runner.train(configs.freeze({"recipe": lambda config: None}), tmp_path)


@pytest.mark.parametrize("page", ["equations", "extending"])
def test_every_function_that_a_page_names_exists(page):
    text = (tiny.ROOT / f"docs/{page}.md").read_text("utf-8")
    names = re.findall(r"`((?:models|search|ops|training|runs|inference)\.\w+\.\w+)`", text)
    assert len(names) > 15
    assert all(callable(pkgutil.resolve_name(f"sbnmt_jax.{name}")) for name in names)
