"""Times each command and feature with a trained two-pass run, cold and warm.

python benchmarks/features.py RUN SOURCE REFERENCE
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks.race import seconds_of
from sbnmt_jax.data import readers, text
from sbnmt_jax.inference import loading
from sbnmt_jax.runtime import files


def commands(run: str, source: str, reference: str, folder: Path) -> dict[str, list[str]]:
    lines, rng = list(text.read_lines(files.locate(source), "utf-8")), random.Random(0)
    words = " ".join(lines).split()
    mixed = [
        " ".join(words[(at := rng.randrange(len(words) - 40)) : at + rng.randint(1, 40)])
        for _ in range(3000)
    ]
    for name, content in [("one", lines[:1]), ("mixed", mixed)]:
        (folder / name).write_bytes(text.encode_lines(content))
    decode = ["decode", f"--workdir={run}"]
    plain, one = (
        [*decode, "--rescore=false", "--beam_size=4"],
        f"--input={folder / 'one'}",
    )
    rescored = [*plain, "--rescore", "--join=false", "--mbr=false"]
    return {
        "--help": ["train", "--help"],
        "A config error": ["train", "--config=sb_toy", "--config.train.stepz=1"],
        "One sentence, plain search": [*plain, one],
        "One sentence, rescored": [*rescored, one],
        "One sentence and its picture": [*plain, one, f"--picture={folder / 'one.svg'}"],
        "The source, plain search": [*plain, f"--input={source}"],
        "The source, rescored": [*rescored, f"--input={source}"],
        "3,000 lines of 1 to 40 words": [*plain, f"--input={folder / 'mixed'}"],
        "score": ["score", f"--workdir={run}", f"--source={source}", f"--target={reference}"],
    }


def time_command(name: str, arguments: list[str], cache: Path) -> None:
    def work() -> None:
        command, env = [sys.executable, "-m", "sbnmt_jax", *arguments], {"SBNMT_CACHE": str(cache)}
        ended = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        if ended.returncode != ("error" in name):
            raise SystemExit(ended.stderr)

    cold, *warm = seconds_of(work, 1 if "3,000" in name else 3)
    shapes = len(list(cache.glob("compiled/jit_on_all*-cache")))
    print(f"| {name} | {cold:.2f} | {statistics.median(warm):.2f} | {shapes} |", flush=True)


def time_python(run: str, source: str, reference: str) -> None:
    lines, targets = readers.whole([source], [reference], readers.Wanted(readers.Text.SOURCE))
    search: dict[str, Any] = {"rescore": False, "beam_size": 4, "dtype": "auto"}
    plain, twice = loading.load(run, **search), loading.load([run, run], **search)
    greedy = loading.load(run, stage="l2r", beam_size=1, dtype="auto")
    starts, ends = (
        [" ".join(t.split()[cut]) for t in targets] for cut in (slice(2), slice(-2, None))
    )
    features = {
        "Plain search, as for dev scores": lambda: plain.translate(lines),
        "4-best": lambda: plain.search(lines, nbest=4),
        "Rescored": lambda: plain.translate(lines, rescore=True),
        "With joined candidates": lambda: plain.translate(lines, join=True),
        "MBR": lambda: plain.translate(lines, mbr=True),
        "Beam 12": lambda: plain.translate(lines, beam_size=12),
        "A suffix of two words": lambda: plain.translate(lines, suffixes=ends),
        "And a prefix": lambda: plain.translate(lines, prefixes=starts, suffixes=ends),
        "Sampling": lambda: plain.translate(lines, temperature=1),
        "Sampling, top-p": lambda: plain.translate(lines, top_p=0.9),
        "An ensemble of two": lambda: twice.translate(lines),
        "Greedy L2R, as for pseudo references": lambda: greedy.translate(lines),
        "score": lambda: plain.score(lines, targets),
    }
    for name, work in features.items():
        print(f"| {name} | {len(lines) / statistics.median(seconds_of(work, 3)[1:]):,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference"):
        parser.add_argument(name)
    run, source, reference = vars(parser.parse_args()).values()
    print("| Command | Cold, s | Warm, s | Compiled shapes |")
    with tempfile.TemporaryDirectory() as folder:
        for i, entry in enumerate(commands(run, source, reference, Path(folder)).items()):
            time_command(*entry, Path(folder) / str(i))
    print("\n| From Python | Sentences/s |")
    time_python(run, source, reference)


if __name__ == "__main__":
    main()
