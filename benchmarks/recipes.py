"""Trains the laptop recipes and their controls, and makes the table and plot of docs/results.md.

python benchmarks/recipes.py [--seeds=2] [RUN ...]    # it measures every run that is finished
"""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

from matplotlib import rc_context, ticker
from matplotlib.figure import Figure
from tabulate import tabulate

from benchmarks import study
from benchmarks.commands import run, train_command
from benchmarks.race import seconds_of
from sbnmt_jax import config as configs
from sbnmt_jax import metrics
from sbnmt_jax.inference import loading
from sbnmt_jax.reports import bootstrap
from sbnmt_jax.runs import inputs
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import opening, workdir

TWO_PASS = "sb_multi30k_cpu"

# Each one's config and what it changes. It copies what it can from those before it.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "fine_tune": ("sb_finetune_multi30k_cpu", {}),
    "meet": ("meet_multi30k_cpu", {}),
    "meet_off": ("meet_multi30k_cpu", {"model.fusion_weight": 0}),
    "student": ("student_multi30k_cpu", {}),
} | {name: (TWO_PASS, own) for name, own in study.runs_of(configs.with_flags(TWO_PASS)).items()}

PLAIN = {"alpha": 1.0, "rescore": False}
BEAM_4, WIDE = PLAIN | {"beam_size": 4}, {"alpha": 1.0, "beam_size": 8, "mbr": True}
_ONE_BY_ONE = 200  # Sentences.
# In points, for labels that would meet another on the right.
_LABELS = {
    "L2R, MBR": (-6, -3),
    "Fine-tuned": (1, -13),
    "Fine-tuned, MBR": (-6, -3),
    "Two-pass": (-6, 2),
    "Two-pass, no interaction": (-6, -7),
}


class Row(NamedTuple):
    run: str
    stage: str
    search: dict[str, Any]
    against: str = "L2R"


ROWS = {
    "L2R": Row("equal_compute", "l2r", BEAM_4),
    "L2R, MBR": Row("equal_compute", "l2r", WIDE),
    "Joint": Row("fine_tune", "joint", BEAM_4),
    "Joint, MBR": Row("fine_tune", "joint", WIDE | {"join": True}),
    "Fine-tuned": Row("fine_tune", "sb", BEAM_4, "Joint"),
    "Fine-tuned, MBR": Row("fine_tune", "sb", WIDE | {"join": True}),
    "Meet": Row("meet", "meet", BEAM_4, "Joint"),
    "Meet, greedy": Row("meet", "meet", PLAIN | {"beam_size": 2}, "Joint"),
    "Meet, no interaction": Row("meet_off", "meet", BEAM_4, "Meet"),
    "Student, greedy": Row("student", "student", PLAIN | {"beam_size": 1}, "Meet"),
    "Two-pass": Row("two_pass", "sb", BEAM_4),
    "Two-pass, no interaction": Row("no_interaction", "sb", BEAM_4, "Two-pass"),
    "Distillation": Row("distil", "distilled", BEAM_4, "Two-pass"),
    "Reranking": Row("rerank", "rerank", {"alpha": 1.0, "mbr": False, "join": False}, "Two-pass"),
}


class Measured(NamedTuple):
    dev: float
    test: float
    counts: list[metrics.Counts]  # Of dev and test together, for each seed.
    alone: float  # Sentences a second.
    batched: float


def finished(folder: Path) -> bool:
    return (folder / workdir.RESULTS).exists()


def measured(row: Row, folders: list[Path]) -> Measured:
    """Speeds are of the first seed."""
    config = opening.stored_config(folders[0])
    dev, test = (inputs.test_set_of(files.locate(folders[0]), split) for split in ("dev", "test"))
    lines, gold = dev.sources + test.sources, [dev.references[0] + test.references[0]]
    models = [
        loading.load(folder, stage=row.stage, dtype="auto", **row.search) for folder in folders
    ]
    counts = [metrics.main_counts(model.translate(lines), gold, config.scoring) for model in models]
    splits = [slice(len(dev.sources)), slice(len(dev.sources), None)]
    scores = [statistics.fmean(each.of(split) for each in counts) for split in splits]

    first, few = models[0], lines[:_ONE_BY_ONE]
    alone = seconds_of(lambda: [first.translate([line]) for line in few], 1)[1]
    (batched,) = seconds_of(lambda: first.translate(dev.sources), 0)
    return Measured(scores[0], scores[1], counts, len(few) / alone, len(dev.sources) / batched)


def table(found: dict[str, Measured]) -> str:
    def p_value(name: str, other: str) -> str:
        if name == other or other not in found:
            return ""
        seeds = min(len(found[each].counts) for each in (name, other))
        ours, theirs = (bootstrap.estimate(found[each].counts[:seeds]) for each in (name, other))
        return f"{other}, {bootstrap.p_value(ours, theirs):.3f}"

    rows = [
        [name, len(m.counts), *(f"{x:.1f}" for x in (m.dev, m.test, (m.dev + m.test) / 2))]
        + [p_value(name, ROWS[name].against), f"{m.alone:,.0f}", f"{m.batched:,.0f}"]
        for name, m in found.items()
    ]
    heading = ["System", "Seeds", "Dev", "Test", "Mean", "Against, p", "One by one", "In batches"]
    return tabulate(rows, heading, "github", disable_numparse=True)


def plot(found: dict[str, Measured], path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "font.size": 9, "svg.hashsalt": ""}):
        figure = Figure((10, 4.5), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, speed, title in zip(panels, (-2, -1), ("One by one", "In batches"), strict=True):
            for name, m in found.items():
                point, family = (m[speed], (m.dev + m.test) / 2), list(RUNS).index(ROWS[name].run)
                axes.plot(*point, "o", color=f"C{family}")
                shift = _LABELS.get(name, (6, -3))
                side = "right" if shift[0] < 0 else "left"
                axes.annotate(name, point, shift, textcoords="offset points", ha=side)
            axes.set(title=title, xlabel="Sentences a second", xscale="log", xmargin=0.3)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set(major_formatter="{x:,.0f}", minor_locator=ticker.NullLocator())
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel("BLEU, mean of dev and test2016")
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="--config.KEY=VALUE is passed on.")
    parser.add_argument("names", nargs="*", metavar="RUN", help=f"to train: {', '.join(RUNS)}")
    parser.add_argument("--seeds", type=int, default=2, help="to train; 0 only measures")
    parser.add_argument("--runs", type=Path, default=Path("runs/study"))
    arguments, overrides = parser.parse_known_args()
    for name in set(arguments.names) - set(RUNS):
        parser.error(f"There is no run {name}.")
    for seed in range(arguments.seeds):
        folder = arguments.runs / f"seed{seed}"
        for name in (name for name in arguments.names or RUNS if not finished(folder / name)):
            config, changes = RUNS[name]
            reuse = [f"--reuse={folder / other}" for other in RUNS if finished(folder / other)]
            command = train_command(config, folder / name, {"seed": seed} | changes)
            run([*command, *overrides, *reuse])

    found = {
        name: measured(row, folders)
        for name, row in ROWS.items()
        if (folders := sorted(filter(finished, arguments.runs.glob(f"seed*/{row.run}"))))
    }
    print(table(found))
    plot(found, arguments.runs / "results.svg")


if __name__ == "__main__":
    main()
