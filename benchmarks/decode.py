"""Races our search against CTranslate2's on the same L2R weights, at beam 4.

python benchmarks/decode.py [--json] [--t5=TEXT] [--real NAME RUN TEXT]...

Fixed shapes are Transformer-base with random weights, 32 tokens in and 32 out. `--t5` adds imported
T5-small on an English text, and `--real` a two-pass run's models on a text. Each side counts at its
fastest settings.
"""

import argparse
import functools
import importlib.util
import itertools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import race
from benchmarks.decoders import Case, greedy_agreement, ours, prepare, theirs
from benchmarks.race import CORES, Race, apart, each_once
from sbnmt_jax.pretrained.importing import import_model

T5 = "t5"
_LEAST_AGREEMENT = 0.98  # Two float32 programs may break a near-tie differently.


def enter(contest: Race, case: Case, device: str) -> None:
    on_cpu, name, alone = device == "cpu", case.name, case.sentences == 1 or case.one_by_one
    splits = each_once([1, CORES]) if on_cpu and not alone else [1]
    batches = ([16, 64] if on_cpu else [128, 512]) if case.run else [case.sentences]
    floats = race.float_types(device)
    us, them = functools.partial(ours, case), functools.partial(theirs, case, device)
    if name.startswith(T5):
        contest.enter(name, "ours_default", us, stage="l2r", dtype="default", lanes=0)
        for dtype, split in itertools.product([*floats[1:], "int8"], splits):
            contest.enter(name, f"ours_{dtype}", us, stage="l2r", dtype=dtype, lanes=split)
    else:
        systems = [("sb", dtype) for dtype in [*floats, "int8"]]
        systems += [("l2r", floats[0]), ("rescored" if case.run else "meet", floats[0])]
        for (stage, dtype), split in itertools.product(systems, splits):
            contest.enter(name, f"{stage}_{dtype}", us, stage=stage, dtype=dtype, lanes=split)
    env = {"CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1", "JAX_PLATFORMS": "cpu"}
    for dtype, split, batch in itertools.product(
        peer_types(device), splits, [1] if alone else batches
    ):
        contest.enter(name, f"ct2_{dtype}", them, env, dtype=dtype, workers=split, batch=batch)


def peer_types(device: str) -> list[str]:
    return ["float32" if device == "cpu" else "float16", "int8"]


def ratios_of(contest: Race, name: str, device: str) -> dict[str, float]:
    best, peers = functools.partial(contest.best, name), peer_types(device)
    if name.startswith(T5):
        suffix = name.removeprefix(T5)
        return {
            f"t5_ct2_{peers[0]}{suffix}": best("ours_default") / best(f"ct2_{peers[0]}"),
            f"t5_ct2_int8{suffix}": best("ours") / best("ct2_int8"),
        }
    default = best(f"sb_{race.float_types(device)[0]}")
    return {f"ct2_{dtype}_{name}": best("sb") / best(f"ct2_{dtype}") for dtype in peers} | {
        f"ct2_{peers[0]}_{name}_default_dtype": default / best(f"ct2_{peers[0]}"),
        f"own_l2r_{name}": default / best("l2r"),
        f"meet_own_l2r_{name}": best("meet") / best("l2r"),
        f"rescored_own_sb_{name}": best("rescored") / default,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--json", action="store_true")
    add("--repeats", type=int, default=3)
    add("--together", action="store_true", help="compile all at once, on a host with many cores")
    add("--batches", type=int, nargs="*", help="of the fixed shapes (default: 1 32; GPU also 512)")
    add("--toy", action="store_true", help="a tiny model at batch 1, to try the script")
    add("--t5", metavar="TEXT", help="such as newstest2014; one by one, its first tenth")
    add("--real", nargs=3, action="append", default=[], metavar=("NAME", "RUN", "TEXT"))
    add("--lines", type=int, default=3000, help="the most to take from each text")
    arguments = parser.parse_args()
    device, contest = apart(race.backend), Race(arguments.repeats, arguments.together)
    batches = [1] if arguments.toy else [1, 32] if device == "cpu" else [1, 32, 512]

    agreement = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, fixed = Path(scratch), batches if arguments.batches is None else arguments.batches
        cases = [
            Case(f"b{size}", folder / "base", size, toy=arguments.toy) for size in sorted(fixed)
        ]
        if text := arguments.t5:
            apart(import_model, "google-t5/t5-small", folder / "imported")
            whole = Case(T5, folder / T5, arguments.lines, str(folder / "imported"), text)
            few = max(1, whole.sentences // 10)
            cases += [whole._replace(name=f"{T5}_b1", sentences=few, one_by_one=True), whole]
        for name, run, text in arguments.real:
            cases.append(Case(name, folder / name, arguments.lines, run, text))
        for case in {case.folder: case for case in cases}.values():  # Fixed shapes share a model.
            apart(prepare, case)
            if not importlib.util.find_spec("ctranslate2"):
                continue  # Its entries fail, and ours are still timed.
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
