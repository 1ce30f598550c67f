"""What each stage trains with: its own settings, its starting weights, its loss and optimiser."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from etils import epath
from numpy.testing import assert_allclose

import sbnmt_jax
from sbnmt_jax.config import freeze
from sbnmt_jax.runs import runner
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.storage.checkpoints import Checkpoints, from_arrays, to_arrays
from sbnmt_jax.storage.opening import export
from sbnmt_jax.symbols import PAD
from sbnmt_jax.training.loss import cross_entropy
from sbnmt_jax.training.optimizer import optimizer
from sbnmt_jax.training.replicas import replicate, unreplicate
from tests import tiny


def copied(caplog):
    return {message.partition(":")[0] for message in caplog.messages if "copied" in message}


def values(workdir, stage, tag):
    return list(tiny.curve(workdir, stage, tag).values())


def test_a_stages_own_settings_train_that_stage_alone(run, corpus, tmp_path, caplog):
    own = {"seed": 3, "train.steps": 7, "train.learning_rate": 0.01, "model.decoder_layers": 2}
    changes = {f"stages.sb.{key}": value for key, value in own.items()}
    results = tiny.train(corpus, tmp_path / "own", changes, reuse=[run])
    assert copied(caplog) >= {"l2r", "r2l", "l2r_pseudo", "r2l_pseudo"}
    assert [stage["steps"] for stage in results["stages"].values()] == [24, 24, 7]
    assert max(values(tmp_path / "own", "sb", "train/learning_rate")) == pytest.approx(0.01)
    assert "layer_1" in sbnmt_jax.load(tmp_path / "own").params["decoder"]

    # The same models, asked for the other way round.
    usual = tiny.SETTINGS | {"seed": 0}
    others = {f"stages.{stage}.{key}": usual[key] for stage in ("l2r", "r2l") for key in own}
    tiny.train(corpus, tmp_path / "others", own | others, reuse=[run])
    assert tiny.weights(tmp_path / "others") == tiny.weights(tmp_path / "own")
    with pytest.raises(UserError, match="(?s)stage sb .*seed was 3 and is now 0"):
        tiny.train(corpus, tmp_path / "own")


def test_the_final_search_is_changed_without_training(run, corpus, tmp_path, caplog):
    final = {"final_search.beam_size": 2, "final_search.min_length": 4}
    tiny.train(corpus, tmp_path / "run", final, reuse=[run])
    assert copied(caplog) == {
        "vocabulary",
        "corpus",
        "l2r",
        "r2l",
        "l2r_pseudo",
        "r2l_pseudo",
        "sb",
    }
    export(tmp_path / "run", tmp_path / "model")
    lines = (corpus / "test.en").read_text().splitlines()
    expected = sbnmt_jax.load(run, beam_size=2, min_length=4).translate(lines)
    assert expected != sbnmt_jax.load(run).translate(lines)
    assert (tmp_path / "run/sb_test_score/output.txt").read_text("utf-8").splitlines() == expected
    assert sbnmt_jax.load(tmp_path / "model").translate(lines) == expected

    with pytest.raises(UserError, match="final_search was .* now null"):
        tiny.train(corpus, tmp_path / "run")
    with pytest.raises(UserError, match="set final_search"):
        tiny.train(corpus, shutil.copytree(run, tmp_path / "copy"), {"search.beam_size": 2})


def test_a_warm_start_begins_at_the_weights_of_the_stage_before(run, corpus, tmp_path):
    still = {f"stages.{stage}.train.learning_rate": 0 for stage in ("r2l", "sb")}
    tiny.train(corpus, tmp_path, still | {"warm_start": True}, reuse=[run])
    assert tiny.weights(tmp_path, "r2l") == tiny.weights(tmp_path, "sb") == tiny.weights(run, "l2r")


def back_to_the_start():
    """Like a schedule-free optimiser, it keeps a copy of the weights that it began with."""

    def update(gradients, start, params):
        return jax.tree.map(jnp.subtract, start, params), start

    return optax.GradientTransformation(lambda params: params, update)


def test_an_optimiser_begins_with_the_starting_weights_and_not_random_ones(run, corpus, tmp_path):
    stages = {"r2l": {"train": {"optimizer": back_to_the_start, "steps": 2}}}
    changes = {"warm_start": True, "recipe": "rerank"}
    runner.train(tiny.config(corpus, changes, stages=stages), tmp_path, [run])
    assert tiny.weights(tmp_path, "r2l") == tiny.weights(run, "l2r")


def counting(readout, targets, smoothing, batch, step, key):
    learnt = targets != PAD
    return {
        "loss": cross_entropy(readout, targets, smoothing),
        "gold": (learnt & batch.gold).sum(),
        "fed": (batch.inputs != PAD).sum(),
        "step": step * learnt.sum(),
        "noise": jax.random.uniform(key, targets.shape).sum(where=learnt),
    }


def test_fine_tuning_is_short_and_gentle_and_learns_only_gold(corpus, tmp_path):
    def fine_tuned(name, changes):
        changes |= {"recipe": "fine_tune", "fine_tune.steps_factor": 0.25, "fine_tune.share": 0.4}
        config = tiny.config(corpus, changes, stages={"sb": {"train": {"loss": counting}}})
        runner.train(config, tmp_path / name, list(tmp_path.iterdir()))
        return functools.partial(values, tmp_path / name, "sb")

    curve = fine_tuned("usual", {})
    assert_allclose(curve("loss/step"), range(6), rtol=1e-6)
    assert max(curve("train/learning_rate")) == pytest.approx(0.03 * 0.08)
    assert_allclose(curve("loss/gold"), 1, rtol=1e-6)
    assert min(curve("loss/fed")) > 1.3
    assert len(set(curve("loss/noise"))) == 6
    assert max(curve("train/loss")) < values(tmp_path / "usual", "joint", "train/loss")[0] / 2

    own = {"stages.sb.train.steps": 3, "stages.sb.train.learning_rate": 0.02}
    curve = fine_tuned("as in the paper", own | {"fine_tune.pseudo_loss": True})
    assert_allclose(curve("train/learning_rate"), [0.02, 0.02 * 2 / 3, 0.02 / 3], rtol=1e-6)
    assert_allclose(curve("loss/fed"), 1, rtol=1e-6)
    assert max(curve("loss/gold")) < 0.8


@pytest.mark.parametrize(
    "make",
    [
        optax.adafactor,
        optax.contrib.muon,
        functools.partial(optax.adam, mu_dtype=jnp.bfloat16),
        functools.partial(optax.noisy_sgd, key=0),
    ],
)
def test_the_state_of_any_optimiser_comes_back_from_a_checkpoint(make, tmp_path):
    ours = optimizer(freeze({"train": {"optimizer": make}}).train)
    params = {"matrix": jnp.arange(6.0).reshape(2, 3), "vector": jnp.ones(3)}
    update = jax.jit(ours.update)
    _, state = update(params, ours.init(params), params)
    checkpoints = Checkpoints(epath.Path(tmp_path))
    checkpoints.save(1, to_arrays(unreplicate(replicate(jax.device_get(state)))))
    restored = from_arrays(checkpoints.newest()[1], jax.eval_shape(ours.init, params))
    expected, found = (update(params, each, params)[0] for each in (state, restored))
    jax.tree.map(np.testing.assert_array_equal, found, expected)
