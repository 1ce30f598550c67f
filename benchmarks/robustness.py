"""Tries a trained run on text unlike its test set, and times the loop guard.

python benchmarks/robustness.py RUN SOURCE REFERENCE NEWS

SOURCE and REFERENCE are in the run's domain, and NEWS is not. Lines are joined in threes, after
decoding or before. Exits with 1 if a target is missed.
"""

import argparse
import logging
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from sbnmt_jax import cpu, files, loading, metrics
from sbnmt_jax.data import text
from sbnmt_jax.runs import workdir

LOOP = re.compile(r"(.{2,30}?)\1{3,}")
NEWS_LINES, MOST_LOOPS, MOST_LOST, MOST_GUARD_COST = 300, 6, 1.5, 1.03


def joined(lines: list[str], count: int = 3) -> list[str]:
    return [" ".join(lines[at : at + count]) for at in range(0, len(lines), count)]


def time_ratio(one: Callable[[], object], other: Callable[[], object], turns: int) -> float:
    """The median over turns, after one that compiles."""
    ratios = []
    for turn in range(turns + 1):
        seconds = {}
        for work in (one, other)[:: (-1) ** turn]:
            started = time.perf_counter()
            work()
            seconds[work] = time.perf_counter() - started
        ratios.append(seconds[one] / seconds[other])
    return statistics.median(ratios[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference", "news"):
        parser.add_argument(name)
    parser.add_argument("--turns", type=int, default=20)
    run, source, reference, news_file, turns = vars(parser.parse_args()).values()
    config = loading.stored_config(run)
    cpu.split(config.train.cpu_devices)
    sources, gold = text.read_sides([source, reference], "utf-8")
    news = text.read_sides([news_file], "utf-8")[0][:NEWS_LINES]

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

    for name, batches in {"at once": [sources], "singly": [[s] for s in sources[:100]]}.items():

        def work(guard: bool, batches: list[list[str]] = batches) -> Callable[[], object]:
            model = loading.load(run, rescore=False, loop_guard=guard)
            return lambda: list(map(model.translate, batches))

        ratio = time_ratio(work(True), work(False), turns)
        print(f"Time with the loop guard over time without, {name}: {ratio:.3f}")
        met &= ratio <= MOST_GUARD_COST
    sys.exit(not met)


if __name__ == "__main__":
    main()
