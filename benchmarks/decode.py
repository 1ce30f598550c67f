"""Races our search against CTranslate2's on the same L2R weights, at beam 4.

python benchmarks/decode.py [--json] [--real NAME RUN TEXT]...

Fixed shapes are Transformer-base with random weights, 32 tokens in and 32 out. `--real` adds a
two-pass run's models on a text file. Each side counts at its fastest settings.
"""

import argparse
import functools
import itertools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import race
from benchmarks.decoders import Case, greedy_agreement, ours, theirs
from benchmarks.race import CORES, Race, apart, each_once

_LEAST_AGREEMENT = 0.98  # Two float32 programs may break a near-tie differently.


def enter(contest: Race, case: Case, device: str) -> None:
    on_cpu, name = device == "cpu", case.name
    splits = each_once([1, CORES]) if on_cpu and case.sentences > 1 else [1]
    batches = ([16, 64] if on_cpu else [128, 512]) if case.run else [case.sentences]
    floats = race.float_types(device)
    us, them = functools.partial(ours, case), functools.partial(theirs, case, device)
    for split in splits:
        for dtype in [*floats, "int8"]:
            contest.enter(name, f"sb_{dtype}", us, stage="sb", dtype=dtype, devices=split)
        contest.enter(name, "l2r", us, stage="l2r", dtype=floats[0], devices=split)
        further = "rescored" if case.run else "meet"
        contest.enter(name, further, us, stage=further, dtype=floats[0], devices=split)
        for dtype, batch in itertools.product(peer_types(device), batches):
            env = {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1", "JAX_PLATFORMS": "cpu"}
            contest.enter(name, f"ct2_{dtype}", them, env, dtype=dtype, workers=split, batch=batch)


def peer_types(device: str) -> list[str]:
    return ["float32" if device == "cpu" else "float16", "int8"]


def ratios_of(contest: Race, name: str, device: str) -> dict[str, float]:
    best, peers = functools.partial(contest.best, name), peer_types(device)
    default = best(f"sb_{race.float_types(device)[0]}")
    return {f"ct2_{dtype}_{name}": best("sb") / best(f"ct2_{dtype}") for dtype in peers} | {
        f"ct2_{peers[0]}_{name}_default_dtype": default / best(f"ct2_{peers[0]}"),
        f"own_l2r_{name}": default / best("l2r"),
        f"meet_own_l2r_{name}": best("meet") / best("l2r"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true")
    add("--repeats", type=int, default=3)
    add("--together", action="store_true", help="compile all at once, on a host with many cores")
    add("--batches", type=int, nargs="*", help="of the fixed shapes (default: 1 32; GPU also 512)")
    add("--real", nargs=3, action="append", default=[], metavar=("NAME", "RUN", "TEXT"))
    add("--lines", type=int, default=3000, help="the most to take from each text")
    arguments = parser.parse_args()
    device, contest = apart(race.backend), Race(arguments.repeats, arguments.together)
    batches = [1, 32] if device == "cpu" else [1, 32, 512]

    agreement = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, fixed = Path(scratch), batches if arguments.batches is None else arguments.batches
        cases = [Case(f"b{size}", folder / "base", size) for size in sorted(fixed)]
        for name, run, text in arguments.real:
            cases.append(Case(name, folder / name, arguments.lines, run, text))
        for case in {case.folder: case for case in cases}.values():  # Fixed shapes share a model.
            agreement[case.name] = apart(greedy_agreement, case)
            if agreement[case.name] < _LEAST_AGREEMENT:
                raise SystemExit(f"Too few greedy outputs match CTranslate2's: {agreement}")
        for case in cases:
            enter(contest, case, device)
        contest.run()
    ratios = {k: v for case in cases for k, v in ratios_of(contest, case.name, device).items()}
    contest.report("Sentences/s", ratios, arguments.json, device=device, greedy_agreement=agreement)


if __name__ == "__main__":
    main()
