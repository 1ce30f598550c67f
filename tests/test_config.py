"""Shipped configs, bad settings, and the full-size programs that a TPU would run."""

import re
import subprocess
import sys
from typing import get_args

import jax
import numpy as np
import pytest

from sbnmt_jax import config as configs
from sbnmt_jax.cli import main
from sbnmt_jax.config import functions, keys, marks, schema
from sbnmt_jax.config.reading import shipped
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.inference import devices
from sbnmt_jax.inference.searcher import search_share
from sbnmt_jax.models.interface import declared
from sbnmt_jax.models.names import ARCHITECTURES, SYSTEMS
from sbnmt_jax.search.beam import Search, Sources, Streams
from sbnmt_jax.storage.blueprint import module_of
from sbnmt_jax.training import loop
from tests import tiny


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_config_is_valid_and_opens_with_its_command_and_figures(name):
    assert configs.freeze(configs.read(name).to_dict()) != configs.Config()
    header = shipped()[name].read_text().split('"""')[1]
    assert f"Command:  python train.py --config=configs/{name}.py" in header
    assert all(f"\n{label}: " in header for label in ("Hardware", "Time", "Score"))


def test_the_manual_lists_every_setting_and_no_other():
    page = (tiny.ROOT / "docs/configuration.md").read_text("utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)

    def listed(mark=""):
        return set(re.findall("`(.*?)`", " ".join(row for row in rows if mark in row)))

    assert listed() == {*keys.SETTINGS, "extra.NAME", "stages.STAGE.KEY", "final_search.NAME"}
    assert listed("†") == set(keys.binding(marks.Binds.NOTHING))
    assert listed("ƒ") == set(keys.marked(marks.FUNCTION)) == set(functions.ARGUMENTS)
    assert set(get_args(schema.Architecture)) == set(ARCHITECTURES)


@pytest.mark.parametrize(
    ("flag", "hints"),
    [
        ("--config.train.stepz=5", ["train.stepz", "Did you mean train.steps?"]),
        ("--config.model.heads=5", ["model.heads=4", "model.width=65"]),
        ("--config.search.beam_size=3", ["search.beam_size", "Try 4"]),
        ("--config.model.fusion=tahn", ["model.fusion", "Did you mean tanh?"]),
        ("--config.train.steps=many", ["train.steps", "whole number"]),
        ("--config.train.steps=0", ["train.steps", "at least 1"]),
        ("--config.train.learning_rate=nan", ["train.learning_rate"]),
        ("--config.train.steps", ["needs a value"]),
        ("--config=sb_toi", ["Did you mean sb_toy?"]),
        ("--steps=5", ["--config.KEY=VALUE"]),
        ("--num_hosts=2", ["--coordinator"]),
        ("--config.search.loop_guard=of", ["search.loop_guard", "'auto' or true or false"]),
        ("--config.extra.weight=1", ["no extra.weight"]),
        ("--config.stages.sb.train.stepz=5", ["Did you mean stages.sb.train.steps?"]),
        ("--config.stages.sb.train.steps=0", ["stages.sb.train.steps", "at least 1"]),
        ("--config.stages.sb.vocab.size=300", ["whole run"]),
        ("--config.stages.sb.model.heads=5", ["model.heads=4"]),
        ("--config.stages.bs.seed=1", ["stages.bs", "l2r, r2l, sb"]),
        ("--config.final_search.beam=8", ["Did you mean final_search.beam_size?"]),
        ("--config.final_search.beam_size=3", ["final_search.beam_size", "Try 4"]),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(flag, hints, tmp_path, capsys):
    assert main(["train", "--config=sb_toy", f"--workdir={tmp_path / 'run'}", flag]) == 1
    errors = capsys.readouterr().err
    assert all(hint in errors for hint in hints), errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("c.model.widht = 8", "model.width?"),
        ("c.modle.width = 8", "line 4"),
        ("c.seed = 'a'", "seed"),
        ("c.model = 3", "model must be a group"),
        ("c.extra.table = {'a': 1}", "extra.table must be a number"),
        ("c.stages.sb = 3", "stages.sb must be a group"),
        ("c.stages.sb = {'train': {'steps': 0}}", "In stages.sb: train.steps must be at least 1"),
        ("c.model.architecture = lambda: 3", "must give an Architecture"),
        ("c.model.architecture = 'conv'; c.recipe = 'abd'", "abd needs a Transformer"),
        ("c.model.architecture = 'conv'; c.model.kernel_size = 2", "must be odd"),
        ("c.train.optimizer = lambda: None", "must return an optax"),
        ("c.train.loss = lambda r, t, s, weight: 0", "Set config.extra.weight"),
        ("c.train.loss = lambda r, t, s, step: 0; c.extra.step = 1", "Rename extra.step"),
        ("c.final_search.pairing = lambda scores, heat: 0", "Set config.extra.heat"),
        ("c.warm_start = True; c.stages.sb = {'model': {'width': 8}}", "sb starts from do not fit"),
        ("c.recipe = 'rerank'; c.stages.r2l = {'model': {'heads': 2}}", "same model settings"),
    ],
)
def test_a_fault_in_a_config_file_is_named(line, hint, tmp_path, capsys):
    head = "from sbnmt_jax.config import defaults\ndef get_config():\n c = defaults()\n"
    (tmp_path / "mine.py").write_text(f"{head} {line}\n return c")
    assert main(["train", f"--config={tmp_path / 'mine.py'}", f"--workdir={tmp_path}/run"]) == 1
    assert not (tmp_path / "run").exists()
    assert hint in capsys.readouterr().err


def test_a_config_error_does_not_wait_for_jax():
    script = (
        "import sys; from sbnmt_jax.cli import main;"
        "assert main(['train', '--config=sb_toy', '--config.x=1']) == 1;"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tiny.ROOT)


def test_full_size_sb_ende_lowers_for_tpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    config = configs.freeze(configs.read("sb_ende").to_dict())
    vocab, width = config.vocab.size, config.data.max_length + 1
    model = module_of(config, SYSTEMS["sb"], Tokenizer.special, vocab, None)
    rows = [[4]] * (config.train.microbatch_tokens // width)
    batch = tiny.batch(rows, rows, rows, width=width)
    state = loop.initial_state.eval_shape(declared(model)["params"], config.train)
    assert sum(x.size for x in jax.tree.leaves(state.params)) > 210e6

    def with_axes(tree, *sizes):
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*sizes, *x.shape), x.dtype), tree)

    step = jax.jit(loop.compiled_step(model, config.train, 0))
    training = (with_axes(state, 4), with_axes(batch, 4, 4), np.zeros(4, bool))
    sizes = {"steps": 2 * width + 9, "rows": 128}
    search = devices.sharded(search_share, (model,), **sizes)
    sources = Sources(np.ones((4096, width), np.int32), np.ones(4096, np.int32))
    streams = Streams(np.int32([2, 3]), np.array([False, True]), np.int32(1))
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), state.params)
    searching = ([tiny.placed(model, weights)], sources, Search(streams))

    for program, arguments, operation in [
        (step, training, "all_reduce"),
        (search, searching, "while"),
    ]:
        text = jax.export.export(program, platforms=["tpu"])(*arguments).mlir_module()
        assert f"stablehlo.{operation}" in text
        assert "x4096xbf16" in text
