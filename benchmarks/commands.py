"""Runs the project's commands as a user would, and measures them."""

import re
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def train_command(config: str, workdir: Path, settings: Mapping[str, object]) -> list[str]:
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    script = [sys.executable, str(ROOT / "train.py")]
    return [*script, f"--config={config}", f"--workdir={workdir}", *overrides]


def run(command: list[str]) -> None:
    if subprocess.run(command).returncode:
        raise SystemExit(f"Failed: {' '.join(command)}")


def peak_megabytes(process: subprocess.Popen[Any]) -> float:
    """Waits for a process, on Linux. `getrusage` would count this process's memory as its own."""
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        time.sleep(0.05)
    return peak / 1024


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
