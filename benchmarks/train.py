"""Races our training step against PyTorch's, and our training loop against the bare step.

python benchmarks/train.py [--json] [--cases base small loop sb_ende]

`base` is Transformer-base with a 32k vocabulary, and `small` has the shape of sb_multi30k_cpu.
Each side counts at its fastest settings. `sb_ende` is 200 steps of its SB model, for a GPU.
"""

import argparse
import functools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import race
from benchmarks.race import CORES, Race, apart, each_once
from benchmarks.synthetic import TOY
from benchmarks.trainers import Shape, loop_share, ours, sb_steps, theirs

CASES = ["base", "small", "loop"]

# What `cpu.keep_memory` does for us.
_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**62)}


def run_case(
    contest: Race, name: str, shape: Shape, device: str, modes: list[str]
) -> dict[str, float]:
    on_cpu = device == "cpu"
    us, them = functools.partial(ours, shape), functools.partial(theirs, shape)
    env = {"JAX_PLATFORMS": "cpu"} | (_MALLOC if on_cpu else {})
    for dtype in race.float_types(device):
        for devices in each_once([1, CORES]) if on_cpu else [1]:
            contest.enter(name, f"l2r_{dtype}", us, streams=1, dtype=dtype, devices=devices)
            contest.enter(name, f"sb_{dtype}", us, streams=2, dtype=dtype, devices=devices)
        contest.enter(name, "torch_eager", them, env, mode="eager", dtype=dtype)
        for mode in modes:
            contest.enter(name, "torch_compile", them, env, mode=mode, dtype=dtype)
    contest.run()

    best, suffix = functools.partial(contest.best, name), "" if name == "base" else f"_{name}"
    peers = {"torch_best": "torch", "torch_eager": "torch_eager", "torch_compile": "torch_compile"}
    ratios = {ratio + suffix: best("l2r") / best(prefix) for ratio, prefix in peers.items()}
    return ratios | {f"own_l2r{suffix}": best("sb") / best("l2r")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "sb_ende"], default=CASES)
    parser.add_argument("--together", action="store_true", help="compile all at once")
    parser.add_argument("--modes", nargs="+", default=["default"], help="of torch.compile")
    parser.add_argument("--toy", action="store_true", help="a tiny model, to try the script")
    arguments = parser.parse_args()
    flags = [f"--config.{key}={value}" for key, value in TOY.items() if arguments.toy]
    device, contest = apart(race.backend), Race(arguments.repeats, arguments.together)
    tokens = 2048 if device == "cpu" else 32_768
    shapes = {
        "base": Shape("sb_ende_base", 32_000, tokens, steps=1 if device == "cpu" else 20),
        "small": Shape("sb_multi30k_cpu", 4096, tokens, steps=20),
    }
    if arguments.toy:
        shapes["base"] = Shape("sb_ende_base", TOY["vocab.size"], 128, 1, flags)

    ratios: dict[str, float] = {}
    for name in filter(shapes.__contains__, arguments.cases):
        ratios |= run_case(contest, name, shapes[name], device, arguments.modes)
    if "loop" in arguments.cases:
        name = "sb_multi30k_cpu" if device == "cpu" else "sb_multi30k"
        ratios["own_bare_step"] = apart(loop_share, name, 150 if device == "cpu" else 1000)
    facts: dict[str, object] = {"device": device}
    if "sb_ende" in arguments.cases:
        facts["sb_ende"] = apart(sb_steps, "sb_ende", 200, flags)
    contest.report("Source tokens/s", ratios, arguments.json, **facts)


if __name__ == "__main__":
    main()
