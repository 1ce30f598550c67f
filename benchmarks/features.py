"""Times each way to decode, through the command and from Python, on one line and on a whole text.

python benchmarks/features.py RUN TEXT [OTHER_RUN ...]    # RUN has both directions
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

import sbnmt_jax
from benchmarks.race import seconds_of
from sbnmt_jax.data import text
from sbnmt_jax.runtime import files

PLAIN: dict[str, Any] = {"rescore": False, "beam_size": 4, "dtype": "auto"}
_WORDS = {"prefixes": slice(2), "suffixes": slice(-2, None)}
_LONGEST = 5  # Subwords of an affix. Two fit within any sentence's length limit.


class Feature(NamedTuple):
    runs: list[str]
    settings: dict[str, Any]
    forced: tuple[str, ...] = ()


def features(run: str) -> dict[str, Feature]:
    changes: dict[str, dict[str, Any]] = {
        "Plain search": {},
        "In int8": {"dtype": "int8"},
        "One direction": {"direction": "r2l"},
        "MBR": {"mbr": True},
        "Rescored": {"rescore": True},
        "Joined candidates": {"rescore": True, "join": True},
        "Sampling": {"temperature": 1},
        "Sampling, top-p": {"top_p": 0.9},
    }
    return {name: Feature([run], PLAIN | own) for name, own in changes.items()} | {
        "An ensemble of two": Feature([run, run], PLAIN),
        "A suffix": Feature([run], PLAIN, ("suffixes",)),
        "A prefix and a suffix": Feature([run], PLAIN, ("prefixes", "suffixes")),
    }


def affixes_for(run: str, lines: list[str]) -> dict[str, list[str]]:
    """From other lines' translations, so that the model would not write them by itself."""
    model, found = sbnmt_jax.load(run, **PLAIN), {}
    written = [line.split() for line in model.translate(lines[1:101])]
    for kind, words in _WORDS.items():
        affixes = (" ".join(line[words]) for line in written)
        short = [each for each in affixes if len(*model.tokenizer.encode([each])) <= _LONGEST]
        found[kind] = [short[i % len(short)] for i in range(len(lines))]
    return found


def flags_of(settings: dict[str, Any]) -> list[str]:
    return [f"--{key}={str(value).lower()}" for key, value in settings.items()]


def command_seconds(feature: Feature, texts: dict[str, list[str]], folder: Path) -> float:
    flags = [f"--workdir={run}" for run in feature.runs] + flags_of(feature.settings)
    for kind in ("input", *feature.forced):
        (folder / kind).write_bytes(text.encode_lines(texts[kind]))
        flags.append(f"--{kind}={folder / kind}")
    command = [sys.executable, "-m", "sbnmt_jax", "decode", *flags]
    return seconds_of(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True), 0)[0]


def python_seconds(feature: Feature, texts: dict[str, list[str]], repeats: int) -> float:
    """Of the last of its calls."""
    model = sbnmt_jax.load(feature.runs, **feature.settings)
    forced = {kind: texts[kind] for kind in feature.forced}
    return seconds_of(lambda: model.translate(texts["input"], **forced), repeats)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("text", type=files.locate)
    parser.add_argument("others", nargs="*", metavar="OTHER_RUN", help="timed as they are")
    arguments = parser.parse_args()
    timed = features(arguments.run) | {run: Feature([run], {}) for run in arguments.others}
    lines = list(text.read_lines(arguments.text, "utf-8"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SBNMT_CACHE"] = folder
        whole = {"input": lines} | affixes_for(arguments.run, lines)
        one = {kind: own[:1] for kind, own in whole.items()}
        print("| Search | Command: line, s | again | the text | Python: line, ms | the text, s |")
        for name, feature in timed.items():
            seconds = [command_seconds(feature, texts, Path(folder)) for texts in (one, one, whole)]
            seconds += [1000 * python_seconds(feature, one, 3), python_seconds(feature, whole, 0)]
            print(f"| {name} | {' | '.join(f'{x:.1f}' for x in seconds)} |", flush=True)


if __name__ == "__main__":
    main()
