"""Checks and times the project on one GPU, and writes each result as it comes.

python benchmarks/accelerator.py --output=FOLDER [--multi30k=FOLDER] [--minutes=9] [PART ...]

checks    the models, search, products and training against their oracles, on the device
decode    decode.py's race against CTranslate2
train     train.py's race against PyTorch
sb_ende   200 steps of its SB model, at full size, on random sentences
multi30k  sb_multi30k from start to finish
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import race
from benchmarks.commands import ROOT, train_command
from benchmarks.synthetic import TOY

PARTS = ("checks", "decode", "train", "sb_ende", "multi30k")

_TESTS = [f"tests/test_{name}.py" for name in ("models", "search", "products", "training")]
_TIMED_OUT = 124


class Parts(NamedTuple):
    """Each is a command of its own, so that none holds another's memory."""

    deadline: float
    corpus: Path | None  # Without one, Multi30k is downloaded.
    toy: bool

    def checks(self) -> str:
        platform = {"SBNMT_TEST_PLATFORM": race.apart(race.backend).replace("gpu", "cuda")}
        chosen = "-k=gradient_of_a_product" if self.toy else f"-n={min(race.CORES, 12)}"
        command = [sys.executable, "-m", "pytest", "-q", chosen, *_TESTS]
        return self._output(command, platform).splitlines()[-1]

    def decode(self) -> Any:
        return self._raced("decode.py")

    def train(self) -> Any:
        return self._raced("train.py", "--cases=base")

    def sb_ende(self) -> Any:
        return self._raced("train.py", "--cases=sb_ende")["sb_ende"]

    def multi30k(self) -> Any:
        """From an empty compilation cache."""
        settings = {"data.dataset": "", "data.path": self.corpus.resolve()} if self.corpus else {}
        if self.toy:
            settings |= TOY | {"train.steps": 2, "search.max_length": 4, "tune": False}
        with tempfile.TemporaryDirectory() as folder:
            workdir, cache = Path(folder, "run"), {"SBNMT_CACHE": f"{folder}/cache"}
            self._output(train_command("configs/sb_multi30k.py", workdir, settings), cache)
            return json.loads((workdir / "results.json").read_text())

    def _raced(self, script: str, *flags: str) -> Any:
        command = [sys.executable, f"benchmarks/{script}", "--json", "--together", *flags]
        return json.loads(self._output(command + ["--toy", "--repeats=1"] * self.toy))

    def _output(self, command: list[str], env: Mapping[str, str] = {}) -> str:
        # Unlike Python's own limit, timeout(1) also ends the processes that the command started.
        limited = ["timeout", f"{max(self.deadline - time.monotonic(), 0.01):.2f}", *command]
        done = subprocess.run(limited, cwd=ROOT, env=os.environ | env, stdout=subprocess.PIPE)
        if done.returncode == _TIMED_OUT:
            raise RuntimeError("The time ran out. Raise --minutes, or ask for this part alone.")
        if done.returncode:
            raise RuntimeError(f"{' '.join(command)} failed.\n{done.stdout.decode()}")
        return done.stdout.decode()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--output", type=Path, required=True, help="gets a JSON file for each part")
    parser.add_argument("--multi30k", type=Path, help="a copy of the corpus, as for data.path")
    parser.add_argument("--minutes", type=float, default=9, help="after which it stops")
    parser.add_argument("--toy", action="store_true", help="tiny models, to try the script")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - set(PARTS):
        parser.error(f"There is no part {name}.")
    parts = Parts(time.monotonic() + 60 * arguments.minutes, arguments.multi30k, arguments.toy)

    arguments.output.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in arguments.parts or PARTS:
        started = time.perf_counter()
        try:
            outcome = {"result": getattr(parts, name)()}
        except Exception as error:  # The other parts are still worth their time on the device.
            outcome = {"error": str(error)}
            failed.append(name)
            print(error, file=sys.stderr)
        outcome["seconds"] = round(time.perf_counter() - started)
        (arguments.output / f"{name}.json").write_text(json.dumps(outcome, indent=2) + "\n")
        print(f"{name}: {'failed' if name in failed else 'done'} in {outcome['seconds']} s")
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
