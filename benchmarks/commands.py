"""Runs the project's commands as a user would, and measures them."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # Peak resident memory.


def train_command(config: str, workdir: Path, settings: Mapping[str, object]) -> list[str]:
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    script = [sys.executable, str(ROOT / "train.py")]
    return [*script, f"--config={config}", f"--workdir={workdir}", *overrides]


def measured(command: list[str]) -> Usage:
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return Usage(time.monotonic() - started, usage.ru_maxrss / 1024)


def start_and_wait_for(command: list[str], text: str) -> subprocess.Popen[str]:
    """Returns the running process as soon as it has logged `text`."""
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    seen = []
    for line in process.stderr:
        if text in line:
            return process
        seen.append(line)
    raise SystemExit("".join(seen))
