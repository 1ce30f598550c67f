"""What XLA plans for an H100: kernels, bytes moved and peak memory. It is a plan, not a timing.

pip install -e '.[cuda]' && python benchmarks/gpu_plan.py [--json] [ARCHITECTURE ...]

It needs no GPU. Every architecture has Transformer-base's sizes and a 32k vocabulary.
"""

import argparse
import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

sys.path.insert(0, str(Path(__file__).parent.parent))

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import make_single_device_sharding
from tabulate import tabulate

from benchmarks import hlo
from benchmarks.synthetic import LENGTH, VOCAB, fixed_blueprint, module, random_batch
from sbnmt_jax import config as configs
from sbnmt_jax.inference import devices, scorer, searcher
from sbnmt_jax.inference.search_inputs import search_of, sources_of
from sbnmt_jax.models.interface import Model, declared
from sbnmt_jax.models.names import ARCHITECTURES
from sbnmt_jax.ops.weights import Params, for_inference
from sbnmt_jax.training import loop

SEARCH_ROWS = 32
SCORED_ROWS, TRAINED_ROWS, TRAINED_LENGTH = 256, 256, 128


class Plan(NamedTuple):
    kernels: int
    gigabytes: float  # Read and written.
    peak_gigabytes: float


@contextlib.contextmanager
def on_h100() -> Iterator[None]:
    """The code takes its GPU paths, and finds a device that can only be compiled for."""
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    target = Path(__file__).with_name("h100.txtpb").read_text()
    h100 = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    with mock.patch.multiple(
        jax,
        default_backend=lambda: "gpu",
        local_devices=lambda: h100.devices,
        pmap=functools.partial(jax.pmap, devices=h100.devices),
    ):
        yield


def planned(program: jax.stages.Wrapped, *arguments: Any, one_step: bool = False) -> Plan:
    """With `one_step`, the kernels and bytes are those of the body of its largest loop."""

    def shape(x: Any) -> jax.ShapeDtypeStruct:
        x, there = jax.typeof(x), make_single_device_sharding(jax.local_devices()[0])
        return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there)

    compiled: Any = program.lower(*jax.tree.map(shape, arguments)).compile()
    whole, memory = hlo.parse(compiled.as_text()), compiled.memory_analysis()
    blocks = [body for _, body in whole.loops] if one_step else [whole]
    kernels = max((block.unrolled() for block in blocks), key=len)
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    sizes = sum(kernels), held + memory.temp_size_in_bytes
    return Plan(len(kernels), *(round(size / 1e9, 2) for size in sizes))


def weights(model: Model) -> list[Params]:
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), declared(model)["params"])
    return [for_inference(zeros, declared(model), model.precision)]


def search(architecture: str) -> Plan:
    blueprint = fixed_blueprint("sb", SEARCH_ROWS).changed(model={"architecture": architecture})
    model, sources = blueprint.model(), sources_of(blueprint, {}, (SEARCH_ROWS, LENGTH))
    program = devices.sharded(searcher.search_share, (model,), steps=LENGTH, rows=SEARCH_ROWS)
    return planned(program, weights(model), sources, search_of(blueprint), one_step=True)


def score(architecture: str) -> Plan:
    model = fixed_blueprint("sb", 0).changed(model={"architecture": architecture}).scoring_model()
    batch = random_batch((SCORED_ROWS,), 2, LENGTH, VOCAB)
    return planned(devices.sharded(scorer.log_probs, (model,)), weights(model), batch)


def train_step(config: configs.Config, vocab: int, streams: int, *rows: int) -> Plan:
    """`rows` are the number of microbatches, and the rows of each."""
    model = module(config, vocab, streams)
    state = loop.initial_state.eval_shape(declared(model)["params"], config.train)
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), state)
    program = jax.jit(loop.compiled_step(model, config.train, 0), donate_argnums=0)
    batch = random_batch((1, *rows), streams, TRAINED_LENGTH, vocab)
    return planned(program, state, batch, np.zeros(1, bool))


def train(architecture: str) -> Plan:
    config = configs.with_flags("sb_ende_base", [f"--config.model.architecture={architecture}"])
    return train_step(config, VOCAB, 1, 1, TRAINED_ROWS)


def sb_ende() -> Plan:
    """Its SB step, with the whole batch accumulated on one device."""
    config = configs.with_flags("sb_ende")
    whole, part = config.train.batch_tokens, config.train.microbatch_tokens
    return train_step(config, config.vocab.size, 2, whole // part, part // TRAINED_LENGTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*ARCHITECTURES, "sb_ende"])
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    names = arguments.names or [*ARCHITECTURES, "sb_ende"]
    with on_h100():
        plans = {
            (name, program.__name__): program(name)
            for name in filter(ARCHITECTURES.__contains__, names)
            for program in (search, score, train)
        } | ({("sb_ende", "train"): sb_ende()} if "sb_ende" in names else {})
    if arguments.json:
        flat = {
            f"{name}_{program}_{key}".removeprefix("transformer_"): value
            for (name, program), plan in plans.items()
            for key, value in plan._asdict().items()
        }
        print(json.dumps(flat, indent=2))
    else:
        heading = ["Model", "Program", "Kernels", "GB moved", "Peak GB"]
        print(tabulate([[*key, *plan] for key, plan in plans.items()], heading, "github"))


if __name__ == "__main__":
    main()
