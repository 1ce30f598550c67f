"""Kills a two-pass run at random moments, and compares its weights with an undisturbed run's.

python -m benchmarks.kills
"""

import argparse
import random
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.commands import run, start_and_wait_for, train_command

SETTINGS = {
    "model.width": 32,
    "model.decoder_layers": 1,
    "model.dropout": 0.1,
    "train.steps": 300,
    "train.eval_every": 100,
    "train.average": 2,
    "train.checkpoint_every": 10,
    "pseudo.shard_size": 1000,
}


def compare(alone: Path, killed: Path) -> None:
    names = ["results.json", *(f"{s}/model/weights.safetensors" for s in ("l2r", "r2l", "sb"))]
    if differing := [n for n in names if (alone / n).read_bytes() != (killed / n).read_bytes()]:
        raise SystemExit(f"The killed run differs in {differing}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=float, default=6, help="seconds that an attempt may live")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)

    with tempfile.TemporaryDirectory() as folder:
        alone, killed = Path(folder, "alone"), Path(folder, "killed")
        run(train_command("sb_toy", alone, SETTINGS))
        command = train_command("sb_toy", killed, SETTINGS)
        kills = 0
        while kills < arguments.kills:
            process = start_and_wait_for(command, "device(s) on")
            # The first stages pass in a moment, and would otherwise never be hit.
            time.sleep(rng.uniform(0, arguments.longest if kills >= 2 else 0.2))
            process.kill()
            process.communicate()
            if (killed / "results.json").exists():  # A fast machine: go on with a fresh run.
                compare(alone, killed)
                shutil.rmtree(killed)
                continue
            kills += 1
            begun = [
                p.name for p in killed.iterdir() if p.is_dir() and not (p / "done.json").exists()
            ]
            print(f"kill {kills}: in {begun[0] if begun else 'no stage'}")
        run(command)
        compare(alone, killed)
    print(f"Bit for bit the same after {arguments.kills} kills.")


if __name__ == "__main__":
    main()
