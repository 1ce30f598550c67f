"""The `sbnmt` command. Each subcommand imports JAX only once its arguments are known to be good."""

import argparse
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from tqdm import tqdm

from sbnmt_jax import __version__
from sbnmt_jax.cli import compare, decode, evaluate, export, importing, score, serve, train
from sbnmt_jax.runtime.errors import Stopped, UserError, describe, device_in_use

COMMANDS = {
    "train": train,
    "decode": decode,
    "serve": serve,
    "score": score,
    "evaluate": evaluate,
    "compare": compare,
    "export": export,
    "import": importing,
}
_STOPPED = 128 + signal.SIGINT


class _Log(logging.Handler):
    """Writes to stderr without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """After a damaged checkpoint, which is reported, orbax's other reads each end in this."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 0 on success, 1 on bad input, 2 on bad flags, and 130 when stopped."""
    parser = argparse.ArgumentParser(
        "sbnmt", description="Synchronous bidirectional sequence generation."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        about = command.__doc__
        command.add_arguments(
            subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    arguments, others = parser.parse_known_args(argv)
    if others and arguments.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.overrides = others

    log = logging.getLogger("sbnmt_jax")
    log.handlers, log.propagate = [_Log()], False
    log.setLevel(logging.INFO)
    sys.unraisablehook = _report_unraisable
    try:
        with device_in_use():
            COMMANDS[arguments.command].run(arguments)
    except (UserError, OSError) as error:
        # A reader such as head may have all that it wants, but a run that ends early has failed.
        if isinstance(error, BrokenPipeError) and arguments.command != "train":
            os.dup2(
                os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno()
            )  # Python flushes it again.
            return 0
        print(f"error: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        if isinstance(interrupt, Stopped):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return _STOPPED
    return 0


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """`main` as a whole process. Once stopped, it does not wait for a search that is under way."""
    gc.set_threshold(100_000)  # Importing and tracing make many objects, and little garbage.
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which `os._exit` would leak.
    code, jax = main(argv), sys.modules.get("jax")
    if code == _STOPPED and not (jax and jax.distributed.is_initialized()):
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()
    sys.exit(code)
