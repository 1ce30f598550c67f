"""Trains SB and its controls, sharing stages, and compares them.

python benchmarks/study.py                  # sb_multi30k_cpu, one seed
python benchmarks/study.py --config=sb_multi30k --seeds=3    # the full study, for a GPU
"""

import argparse
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.commands import run, train_command
from sbnmt_jax import config as configs

# In one-way stages: L2R and R2L, their pseudo references, and SB at 1.65 times the cost.
TWO_PASS_COST = 2 + 0.2 + 1.65


def runs_of(config: configs.Config) -> dict[str, dict[str, Any]]:
    """What each run changes."""
    longer = {
        f"train.{key}": round(getattr(config.train, key) * TWO_PASS_COST)
        for key in ("steps", "eval_every")
    }
    return {
        "two_pass": {},
        "no_interaction": {"model.fusion_weight": 0},
        "distil": {"recipe": "distil"},
        "rerank": {"recipe": "rerank"},
        "equal_compute": {"recipe": "l2r", **longer},
    }


ROWS = {
    "L2R": "two_pass/l2r",
    "R2L": "two_pass/r2l",
    "L2R, equal compute": "equal_compute/l2r",
    "Distillation": "distil/distilled",
    "Two-model reranking": "rerank/rerank",
    "No interaction": "no_interaction/sb",
    "SB": "two_pass/sb",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="--config.KEY=VALUE is passed on.")
    parser.add_argument("--config", default="sb_multi30k_cpu")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--runs", type=Path, default=Path("runs/study"))
    arguments, overrides = parser.parse_known_args()
    config = configs.with_flags(arguments.config, overrides)
    seeds = [arguments.runs / f"seed{seed}" for seed in range(arguments.seeds)]

    for name, changes in runs_of(config).items():
        for seed, folder in enumerate(seeds):
            command = train_command(arguments.config, folder / name, {"seed": seed} | changes)
            reuse = [f"--reuse={folder / 'two_pass'}"] if changes else []
            run([*command[:2], *overrides, *command[2:], *reuse])

    systems = [f"{name}={folder / path}" for name, path in ROWS.items() for folder in seeds]
    compare = [sys.executable, "-m", "sbnmt_jax", "compare"]
    run([*compare, *systems, f"--output={arguments.runs / 'comparison'}"])


if __name__ == "__main__":
    main()
