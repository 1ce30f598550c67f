"""Translate over HTTP, with LibreTranslate's API and a page to try it."""

import argparse
import importlib.util
import logging
import os
import re
import signal

from sbnmt_jax.cli import shared
from sbnmt_jax.runtime.errors import UserError
from sbnmt_jax.serving import listening

log = logging.getLogger(__name__)

_LIBRARIES = ("fastapi", "fastapi_offline", "python_multipart", "uvicorn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_arguments(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help=f"beyond loopback, ${listening.KEY} must be set")
    add("--port", type=int, default=5000, help="0 takes a free one (default: 5000)")
    add("--allow_origin", type=_origin, action="append", default=[], help="a site that may call it")
    add("--max_bytes", type=_count, default=250_000, help="of a request (default: 250000)")
    add("--max_requests", type=_count, default=256, help="held at once (default: 256)")
    shared.add_search_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise UserError("serve needs the serve extra. In a clone: pip install -e '.[serve]'")
    key = os.environ.get(listening.KEY, "").strip()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listening.listen(arguments.host, arguments.port, bool(key)) as listener:
        from sbnmt_jax.runtime import cpu
        from sbnmt_jax.serving.access import Access
        from sbnmt_jax.serving.server import Server
        from sbnmt_jax.serving.service import Service

        cpu.keep_memory()
        service = Service(shared.members(arguments, shared.SEARCH_FLAGS), arguments.max_requests)
        server = Server(service, Access(key, tuple(arguments.allow_origin)), arguments.max_bytes)
        log.info("Listening on %s, and compiling.", listening.url_of(listener))
        server.run([listener])


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it must be a whole number from 1")
    return int(text)


def _origin(text: str) -> str:
    if not re.fullmatch(r"[\w+.-]+://[^/*\s]+/?", text):
        raise argparse.ArgumentTypeError("it must be one site, such as https://example.org:8000")
    return text.rstrip("/").lower()
