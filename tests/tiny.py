"""A corpus, a config and models that are small enough for tests."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from sbnmt_jax import config as configs
from sbnmt_jax.data.batches import assemble
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.packing import Rows
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.data.tokenizer import Tokenizer
from sbnmt_jax.models.interface import declared
from sbnmt_jax.models.names import SYSTEMS
from sbnmt_jax.ops.weights import for_inference
from sbnmt_jax.runs import runner
from sbnmt_jax.storage.blueprint import module_of
from sbnmt_jax.symbols import L2R, R2L
from sbnmt_jax.training import loop
from tests import oracle

ROOT = Path(__file__).parent.parent
FIRST_WORD, SPECIAL = 4, (Tokenizer.special, Tokenizer.special)
WORDS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
SETTINGS = {
    "tune": False,
    "data.max_length": 15,
    "vocab.size": 400,
    "model.width": 16,
    "model.ffn_width": 32,
    "model.heads": 2,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "train.steps": 24,
    "train.batch_tokens": 128,
    "train.learning_rate": 0.03,
    "train.eval_every": 12,
    "train.checkpoint_every": 6,
    "train.log_every": 1,
    "train.average": 2,
    "search.max_ratio": 1,
    "search.max_extra": 3,
    "search.batch_size": 16,
    "pseudo.shard_size": 40,
}


def pairs(count, seed=0):
    rng = random.Random(seed)
    sentences = [rng.choices(list(WORDS), k=rng.randint(1, 5)) for _ in range(count)]
    return [(" ".join(s), " ".join(WORDS[word] for word in s)) for s in sentences]


def write_corpus(folder, train=100, dev=16, test=16):
    folder.mkdir(parents=True, exist_ok=True)
    for seed, (split, count) in enumerate({"train": train, "dev": dev, "test": test}.items()):
        for suffix, lines in zip(("en", "de"), zip(*pairs(count, seed), strict=True), strict=False):
            (folder / f"{split}.{suffix}").write_text("\n".join(lines) + "\n", "utf-8")
    return folder


def config(corpus, changes=None, **values):
    """`changes` are as on the command line, and `values` as in a config file."""
    settings = configs.defaults()
    settings.update(values)
    for key, value in {"data.path": corpus, **SETTINGS, **(changes or {})}.items():
        configs.override(settings, key, str(value))
    return configs.freeze(settings.to_dict())


def train(corpus, workdir, changes=None, reuse=()):
    return runner.train(config(corpus, changes), workdir, reuse)


class _Training(Exception):
    pass


def prepare(corpus, workdir, changes=None):
    """`train`, up to the first step. A new vocabulary or schedule would cost seconds to compile."""
    with mock.patch.object(loop, "train", side_effect=_Training), pytest.raises(_Training):
        train(corpus, workdir, changes)


def flags(corpus, workdir, changes=None):
    """Arguments of `sbnmt train` for the same run as `train`."""
    settings = {"data.path": corpus, **SETTINGS, **(changes or {})}
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    return [f"--config={ROOT / 'tests/plain_config.py'}", f"--workdir={workdir}", *overrides]


def start(script, *arguments, devices=1, **options):
    """train.py or decode.py in a process of its own."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, str(ROOT / script), *map(str, arguments)]
    return subprocess.Popen(command, env=env, encoding="utf-8", **(pipes | options))


def finish(process, code=0):
    """Waits for a process, and returns its stderr."""
    try:
        _, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code, errors
    assert "Traceback" not in errors, errors
    return errors


def complaints(errors):
    """The lines of stderr, but for the count of outputs at these models' tight length limit."""
    return [line for line in errors.splitlines() if "reached the length limit" not in line]


def read_until(process, text):
    for line in process.stderr:
        if text in line:
            return
    raise AssertionError(f"The process ended without saying {text!r}.")


def limit_compiled_programs():
    """Each is mapped into memory, and Linux ends a process that has 65,530 maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()


def weights(workdir, stage="sb"):
    return (Path(workdir) / stage / "model/weights.safetensors").read_bytes()


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def curve(workdir, stage, tag="train/loss"):
    """A TensorBoard curve as {step: value}, read by TensorFlow's record format."""
    from tensorboardX.proto.event_pb2 import Event

    points = {}
    for path in sorted((Path(workdir) / stage / "tensorboard").iterdir()):
        data = path.read_bytes()
        while data:
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            points.update((event.step, v.simple_value) for v in event.summary.value if v.tag == tag)
    return points


def results(workdir):
    return json.loads((Path(workdir) / "results.json").read_text())


def model_config(**changes):
    sizes = {"width": 16, "ffn_width": 24, "heads": 2, "encoder_layers": 2, "decoder_layers": 2}
    exact = {"fusion_weight": 0.7, "dropout": 0.0, "dtype": "float32"}
    return configs.freeze({"model": sizes | exact | changes})


def model(vocab=12, fuse="tanh", abd=False, source_vocab=None, **changes):
    config = model_config(**changes, fusion=fuse or "tanh")
    system = SYSTEMS["abd" if abd else "sb" if fuse else "plain"]
    return module_of(config, system, Tokenizer.special, vocab, source_vocab)


def slow(params, source, vocab=12, fuse="tanh", source_vocab=None, **changes):
    """The NumPy model for the same settings as `model`."""
    return oracle.model(params, model_config(**changes).model, fuse, source)


def placed(model, params):
    return for_inference(params, declared(model), model.precision)


def sentences(rng, count, vocab=12, longest=5):
    lengths = rng.integers(1, longest + 1, count)
    return [rng.integers(FIRST_WORD, vocab, length).tolist() for length in lengths]


def batch(sources, *streams, per_row=1, width=None):
    """Streams are given in reading order; a second one is R2L."""
    targets = [Sentences.of(stream) for stream in streams]
    examples = Examples(Sentences.of(sources), [targets], (L2R, R2L)[: len(streams)], SPECIAL)
    width = width or 6 * per_row
    starts = np.arange(0, len(sources) + 1, per_row)
    rows = Rows(np.arange(len(sources)), starts, np.array([width, width, per_row]))
    return assemble(examples, rows, np.arange(len(starts) - 1))


def random_params(model, seed=0):
    """Every weight is random, the norms' too, so that none can be left out unnoticed."""
    shapes, rng = declared(model)["params"], np.random.default_rng(seed)

    def draw(path, shape):
        noise = rng.normal(size=shape.shape) * 0.3
        return (noise + (path[-1].key == "scale")).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)


@jax.jit(static_argnums=0)
def _logits(model, params, batch):
    return model.apply({"params": params}, batch).logits()


def logits(model, params, batch):
    return np.asarray(_logits(model, params, batch))
