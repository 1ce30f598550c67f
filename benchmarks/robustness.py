"""Tries a trained run on text unlike its test set, and times the loop guard.

python benchmarks/robustness.py RUN SOURCE REFERENCE NEWS

SOURCE and REFERENCE are in the run's domain, and NEWS is not. Lines are joined in threes, after
decoding or before. Exits with 1 if a target is missed.
"""

import argparse
import logging
import re
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from sbnmt_jax import metrics
from sbnmt_jax.data import readers
from sbnmt_jax.inference import loading
from sbnmt_jax.runtime import files
from sbnmt_jax.storage import opening, workdir

LOOP = re.compile(r"(.{2,30}?)\1{3,}")
NEWS_LINES, MOST_LOOPS, MOST_LOST, MOST_GUARD_COST = 300, 6, 1.5, 1.03


def joined(lines: list[str], count: int = 3) -> list[str]:
    return [" ".join(lines[at : at + count]) for at in range(0, len(lines), count)]


def guard_cost(run: str, lines: list[str], batch: int, repeats: int) -> float:
    """Time with the guard over time without. They take turns at each batch, against the noise."""
    models = [loading.load(run, rescore=False, loop_guard=guard) for guard in (True, False)]
    batches = [lines[at : at + batch] for at in range(0, len(lines), batch)]
    seconds = np.zeros((1 + repeats, len(batches), 2))
    for repeat, i, turn in np.ndindex(*seconds.shape):
        which, started = (repeat + i + turn) % 2, time.perf_counter()
        models[which].translate(batches[i])
        seconds[repeat, i, which] = time.perf_counter() - started
    guarded, unguarded = np.median(seconds[1:], axis=0).sum(0)  # The first round compiles.
    return float(guarded / unguarded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference", "news"):
        parser.add_argument(name)
    run, source, reference, news_file = vars(parser.parse_args()).values()
    config = opening.stored_config(run)
    sources, gold = readers.whole([source], [reference], readers.Wanted(readers.Text.SOURCE))
    news = list(readers.lines(news_file, readers.Wanted(readers.Text.SOURCE)))[:NEWS_LINES]

    logging.disable(logging.WARNING)
    met = True
    print("| Stage | BLEU | unguarded | Joined after | before | unsplit | Loops | unguarded |")
    for stage in workdir.read_run(files.locate(run))["models"]:
        default = loading.load(run, stage=stage)
        unguarded = loading.load(run, stage=stage, loop_guard=False)
        unsplit = loading.load(run, stage=stage, split_sentences=False)
        apart = default.translate(sources)
        trials = [
            (apart, gold),
            (unguarded.translate(sources), gold),
            (joined(apart), joined(gold)),
            *((model.translate(joined(sources)), joined(gold)) for model in (default, unsplit)),
        ]
        scores = [metrics.main_score(found, [wanted], config.scoring) for found, wanted in trials]
        loops = [sum(map(bool, map(LOOP.search, m.translate(news)))) for m in (default, unguarded)]
        print("|", " | ".join([stage, *map("{:.2f}".format, scores), *map(str, loops)]), "|")
        met &= max(scores[0], scores[2]) - scores[3] <= MOST_LOST and loops[0] <= MOST_LOOPS

    for batch, repeats in [(250, 25), (1, 3)]:
        ratio = guard_cost(run, sources, batch, repeats)
        print(f"Time with the loop guard over time without, {batch} at a time: {ratio:.3f}")
        met &= ratio <= MOST_GUARD_COST
    sys.exit(not met)


if __name__ == "__main__":
    main()
