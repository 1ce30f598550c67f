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


def megabytes(process: subprocess.Popen[Any], field: str = "VmRSS") -> float:
    """Its memory on Linux, or 0 if it has just ended."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(rf"{field}:\s*(\d+)", status))) / 1024


def peak_megabytes(process: subprocess.Popen[Any]) -> float:
    """Waits for a process. `getrusage` would count this process's memory as its own."""
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, megabytes(process, "VmHWM"))
        time.sleep(0.05)
    return peak


def start_and_wait_for(command: list[str], text: str) -> subprocess.Popen[str]:
    """Returns the running process as soon as it has logged `text`."""
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    log_until(process, text)
    return process


def log_until(process: subprocess.Popen[str], text: str) -> str:
    """What it logs, up to the line that has `text`."""
    assert process.stderr
    log = ""
    for line in process.stderr:
        log += line
        if text in line:
            return log
    raise SystemExit(log)
