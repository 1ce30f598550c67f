"""Trains every system at one budget, sharing stages, and prints the table of docs/results.md.

python -m benchmarks.systems --data=FOLDER [NAME ...]   # FOLDER holds multi30k, tatoeba, headlines
python -m benchmarks.systems --toy [NAME ...]
"""

import argparse
import json
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.commands import run, train_command
from benchmarks.race import seconds_of
from benchmarks.trainers import stepping
from sbnmt_jax import config as configs
from sbnmt_jax import metrics
from sbnmt_jax.data import packing
from sbnmt_jax.data.batches import Batches, Layout
from sbnmt_jax.data.examples import Examples
from sbnmt_jax.data.store import Sentences
from sbnmt_jax.inference import loading
from sbnmt_jax.runs.inputs import test_set_of
from sbnmt_jax.runtime import cpu, files
from sbnmt_jax.storage import opening
from sbnmt_jax.symbols import PAD

Settings = dict[str, Any]

LAPTOP: Settings = {
    "model.width": 128,
    "model.ffn_width": 512,
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.dropout": 0.1,
    "train.steps": 800,
    "train.batch_tokens": 1792,
    "train.microbatch_tokens": 896,
    "train.learning_rate": 5e-3,
    "train.eval_every": 800,
    "train.cpu_devices": 2,
    "pseudo.beam_size": 1,
    "tune": False,
}
CORPORA: dict[str, Settings] = {
    "multi30k": {"data.max_length": 47, "vocab.size": 4096},
    "tatoeba": {"data.max_length": 31},
    "headlines": {"train.batch_tokens": 512, "model.encoder_layers": 1, "model.decoder_layers": 1},
}
RECURRENT: Settings = {"train.learning_rate": 1e-2}


class System(NamedTuple):
    config: str
    changes: Settings = {}
    corpus: str = "multi30k"


SYSTEMS = {
    "l2r": System("l2r_multi30k"),
    "r2l": System("r2l_multi30k"),
    "rerank": System("rerank_multi30k"),
    "abd": System("abd_multi30k"),
    "distil": System("sb_multi30k", {"recipe": "distil"}),
    "joint": System("sb_multi30k", {"recipe": "joint"}),
    "sb_finetune": System("sb_finetune_multi30k"),
    "sb": System("sb_multi30k"),
    "sb_six": System("sb_multi30k", {"recipe": "six_triples"}),
    "seq2seq": System("seq2seq_multi30k", RECURRENT),
    "rnmt": System("rnmt_multi30k", RECURRENT),
    "sb_rnmt": System("sb_rnmt_multi30k", RECURRENT),
    "conv": System("conv_multi30k"),
    "sb_conv": System("sb_conv_multi30k"),
    "sb_tatoeba": System("sb_tatoeba", corpus="tatoeba"),
    "sb_headlines": System("sb_headlines", RECURRENT, "headlines"),
}


def on_toy(system: System) -> tuple[str, Settings]:
    """sb_toy, with what makes the system the system that it is."""
    theirs = configs.flatten(configs.freeze(configs.read(system.config).to_dict())) | system.changes
    return "sb_toy", {
        key: theirs[key] for key in ("recipe", "model.architecture", "model.attention")
    }


def median_seconds(work: Callable[[], object]) -> float:
    return statistics.median(seconds_of(work, repeats=3)[1:])


def training_speed(workdir: Path) -> float:
    """Source tokens a second of the last model's step, with the gold text on each stream."""
    blueprint, params = opening.open_model(workdir)
    (blueprint, _), *_ = blueprint.members(params)
    config, corpus = blueprint.config.train, files.locate(workdir / "corpus")
    streams = [Sentences.open(corpus, "target")] * len(blueprint.directions)
    sources, special = Sentences.open(corpus, "source"), blueprint.vocabulary.special
    examples = Examples(sources, [streams], blueprint.directions, special)
    rows = packing.pack(*examples.lengths(), np.random.default_rng(0))
    layout = Layout(config.microbatch_tokens, jax.local_device_count())
    batches = [Batches(examples, rows, config.batch_tokens, 0).share(i, layout) for i in range(4)]
    steps = stepping(blueprint.model(), config, batches)
    return sum(np.count_nonzero(batch.source != PAD) for batch in batches) / median_seconds(steps)


def row(name: str, workdir: Path, timed: bool) -> str:
    results = json.loads((workdir / "results.json").read_text())
    metric = "rougeL" if "rougeL" in results["test"] else "bleu"
    columns = [name, f"{results['dev'][metric]:.1f}", f"{results['test'][metric]:.1f}"]
    columns.append(f"{results['stages'][results['model']]['parameters'] / 1e6:.2f}M")
    if timed:
        translator, lines = (
            loading.load(workdir),
            test_set_of(files.locate(workdir), "test").sources[:256],
        )
        decoding = len(lines) / median_seconds(lambda: translator.translate(lines))
        columns += [f"{training_speed(workdir):,.0f}", f"{decoding:,.0f}"]
    return f"| {' | '.join(columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SYSTEMS))
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path)
    source.add_argument("--toy", action="store_true")
    parser.add_argument("--runs", type=Path, default=Path("runs/systems"))
    parser.add_argument("--full", action="store_true", help="each config's own size, for a GPU")
    parser.add_argument("--untimed", action="store_true", help="leave out the two speeds")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SYSTEMS):
        parser.error(f"there is no system {', '.join(unknown)}")
    names = arguments.names or [
        n for n, s in SYSTEMS.items() if s.corpus == "multi30k" or arguments.data
    ]
    runs = arguments.runs / ("toy" if arguments.toy else "full" if arguments.full else "laptop")

    for name in names:
        system = SYSTEMS[name]
        if arguments.toy:
            config, settings = on_toy(system)
        else:
            config, settings = system.config, LAPTOP | CORPORA[system.corpus] | system.changes
            if arguments.full:
                settings = {key: value for key, value in settings.items() if key == "recipe"}
            settings["data.path"] = arguments.data / system.corpus
        if not (runs / name / "results.json").exists():
            reuse = [f"--reuse={path.parent}" for path in sorted(runs.glob("*/run.json"))]
            run(train_command(config, runs / name, settings) + reuse)

    cpu.keep_memory()
    cpu.split(LAPTOP["train.cpu_devices"])
    print("| System | Dev | Test | Parameters | Training tokens/s | Decoded sentences/s |")
    for name in names:
        print(row(name, runs / name, not (arguments.toy or arguments.untimed)), flush=True)
    if "sb_headlines" in names:
        test = test_set_of(files.locate(runs / "sb_headlines"), "test")
        lead = [" ".join(line.split()[:8]) for line in test.sources]
        print("The first eight words score", metrics.rouge(lead, test.references))


if __name__ == "__main__":
    main()
